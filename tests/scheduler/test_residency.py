from luminal_scheduler.residency import Residency


def test_the_least_recently_used_leave_until_the_newcomer_fits():
    held = Residency(100)
    for name in "abc":
        held.add(name, name.upper(), 30)
    assert held.use("a") == "A"
    assert held.make_room(10) == []
    assert held.make_room(50) == ["B", "C"]
    assert (held.use("b"), held.make_room(500)) == (None, ["A"])
