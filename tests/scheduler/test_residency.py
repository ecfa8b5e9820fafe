from luminal_scheduler.residency import Residency


def three_of_thirty():
    held = Residency(100)
    for name in "abc":
        held.add(name, name.upper(), 30)
    return held


def test_the_least_recently_used_leave_until_the_newcomer_fits():
    held = three_of_thirty()
    assert held.use("a") == "A"
    held.release("a")
    assert held.make_room(10) == []
    assert held.make_room(50) == ["B", "C"]
    assert "b" not in held and held.can_take(500) and held.make_room(500) == ["A"]


def test_a_full_device_evicts_the_idle_one_by_one():
    held = three_of_thirty()
    held.use("a")
    assert [held.evict() for _ in range(3)] == ["B", "C", None]


def test_a_model_in_use_stays_and_a_newcomer_must_fit_beside_it():
    held = three_of_thirty()
    held.use("a")
    assert held.can_take(70) and not held.can_take(71)
    assert held.make_room(70) == ["B", "C"]
