from luminal_scheduler.residency import Residency


def three_of_thirty(clock=lambda: 0):
    held = Residency(100, clock)
    for name in "abc":
        held.reserve(name, 30)
        held.fill(name, name.upper())
        held.release(name)
    return held


def test_the_least_recently_used_leave_until_the_newcomer_fits():
    held = three_of_thirty()
    assert held.use("a") == "A"
    held.release("a")
    assert held.reserve("d", 50) == ["B", "C"]
    assert (held.loaded(), held.use("d"), held.free_bytes) == (["a"], None, 20)
    held.cancel("d")
    assert held.can_take(500) and held.reserve("e", 500) == ["A"]


def test_a_full_device_evicts_the_idle_one_by_one():
    held = three_of_thirty()
    held.use("a")
    assert [held.evict() for _ in range(3)] == ["B", "C", None]


def test_a_model_in_use_stays_and_a_newcomer_must_fit_beside_it():
    held = three_of_thirty()
    held.use("a")
    assert held.can_take(70) and not held.can_take(71)
    assert held.reserve("d", 70) == ["B", "C"] and not held.can_take(1)


def test_small_models_leave_once_there_are_too_many(monkeypatch):
    monkeypatch.setattr("luminal_scheduler.residency.MOST_MODELS", 3)
    assert three_of_thirty().reserve("d", 1) == ["A"]


def test_only_an_idle_model_can_be_dropped_by_name():
    held = three_of_thirty()
    held.use("a")
    assert [held.drop(name) for name in "abz"] == [None, "B", None]
    assert (held.loaded(), held.free_bytes) == (["a", "c"], 40)


def test_a_warm_copy_leaves_last_for_as_long_as_it_is_kept():
    now = [0]
    held = three_of_thirty(lambda: now[0])
    held.keep("a", 10)
    assert held.evict() == "B"
    now[0] = 10
    assert held.evict() == "A"
