"""The decisions, on a simulated clock. A batch takes 20 ms and 10 for each row, a load 200."""

from collections import Counter

import pytest

from luminal_scheduler.quarantine import Ban, Quarantine
from luminal_scheduler.residency import Holdings
from luminal_scheduler.scaling import Demand, Sizer, first_to_go
from tests.scheduler.simulated import MS, SECOND, Costs, World, runnable, simulate

A, B = runnable(1, "a"), runnable(2, "b")
FULL_BATCH, LONE, LOAD = 100 * MS, 30 * MS, 200 * MS


def tended(executors, costs=None):
    world = World(executors, costs)
    world.every(100 * MS, world.placement.tend)
    return world


def flood(world, *models, each=20):
    world.every(100 * MS, lambda: [world.send(model) for model in models for _ in range(each)])


def test_a_quiet_model_is_loaded_once_and_its_requests_go_there():
    world = tended(5)
    world.every(300 * MS, lambda: [world.send(A), world.send(B)])
    world.advance(3 * SECOND - 1)
    assert len(set(world.batches)) == len({seat for seat, _ in world.batches}) == 2
    assert world.latencies[1] == [LOAD + LONE] + [LONE] * 9


def test_a_busy_model_spreads_to_about_as_many_executors_as_it_needs():
    flood(world := tended(50), A, each=40)  # Five executors' worth, in full batches.
    world.advance(10 * SECOND)
    assert 5 <= world.placement.copies(A.key) <= 16
    assert max(world.latencies[1][-100:]) <= 2 * FULL_BATCH


def test_a_burst_at_a_cold_model_has_its_copies_after_three_rounds_of_loading():
    flood(world := tended(50), A, each=80)  # Ten executors' worth.
    world.advance(3 * LOAD + 200 * MS)
    assert world.placement.copies(A.key) >= 10


def test_while_one_organisation_floods_another_waits_for_one_batch_at_most():
    world = tended(1)
    world.send(B)
    flood(world, A, runnable(1, "other"))
    world.advance(SECOND)
    world.every(233 * MS, lambda: world.send(B))
    world.advance(20 * SECOND)
    assert world.counts["refused"] and len(world.latencies[2]) > 80
    assert max(world.latencies[2][1:]) <= FULL_BATCH + LONE


def test_a_flood_of_cold_models_keeps_nobody_else_from_loading():
    flood(world := tended(1), *(runnable(1, str(number)) for number in range(100)), each=1)
    world.advance(5 * SECOND)
    world.send(B)
    world.advance(LOAD + FULL_BATCH + LONE)
    assert 2 in world.latencies


def test_organisations_get_equal_device_time_and_idling_earns_no_credit():
    flood(world := tended(1), A)
    world.advance(10 * SECOND)
    flood(world, B)
    world.advance(SECOND)
    world.batches.clear()
    world.advance(4 * SECOND)
    assert Counter(key for _, key in world.batches) == {A.key: 20, B.key: 20}


def test_a_report_that_was_overtaken_is_ignored():
    placement = World(1).placement
    (seat,) = placement.seats
    placement.learn(seat, Holdings(2, [A.key], 0))
    placement.learn(seat, Holdings(1, [B.key], 0))
    assert (placement.copies(A.key), placement.copies(B.key)) == (1, 0)


def test_the_streams_of_a_model_stay_together_until_their_executor_is_full():
    placement = World(3).placement
    seats = [placement.open_stream(A.key) for _ in range(40)]
    assert sorted(Counter(seats).values()) == [8, 32]
    assert placement.open_stream(B.key) not in seats


def test_an_executor_that_refused_a_models_first_stream_does_not_count_as_holding_it():
    placement = World(2).placement
    placement.close_stream(placement.open_stream(A.key), A.key, refused=True)
    assert placement.copies(A.key) == 0
    placement.learn(seat := placement.open_stream(A.key), Holdings(1, [A.key], 0))
    placement.close_stream(seat, A.key, refused=True)
    assert placement.copies(A.key) == 1


def test_a_pool_grows_from_nothing_under_load_and_shrinks_to_nothing_after_it():
    world = tended(0, Costs(boot_ns=2 * SECOND))
    world.autoscale(0, 6, idle_seconds=10)
    for tick in range(1200):  # Four executors' worth for 20 s.
        world.after(tick * SECOND // 60, lambda: [world.send(runnable(n, "m")) for n in range(5)])
    world.advance(20 * SECOND)
    assert len(world.placement.seats) == 6
    world.advance(30 * SECOND)
    assert not world.placement.seats and not world.booting
    assert sum(map(len, world.latencies.values())) == 6000


def test_a_machine_that_is_slow_to_come_is_asked_for_once_and_a_blip_asks_for_none():
    now, late = [0], Demand({"cpu-0": 1}, late=500, waiting=True)
    sizer, sizes = Sizer(1, 300, lambda: now[0]), []
    for now[0], demand in [(0.5, late), (1, Demand()), (1.5, late), (2, late), (200, late)]:
        sizes.append(sizer.size(demand, running=1, least=0, most=100))
    assert sizes == [1, 1, 1, 2, 2]


def test_the_executors_that_go_first_are_pending_then_idle_and_last_on_the_head():
    demand = Demand.of_all([Demand({"busy": 0.6, "quiet": 0.7}), Demand({"busy": 0.6})])
    running = ["head", "busy", "quiet"]
    assert demand.busy["busy"] == 1
    order = first_to_go([*running, "pending"], running, ["head"], demand)
    assert order == ["pending", "quiet", "busy", "head"]


def test_only_deaths_with_no_success_between_lead_to_a_quarantine_and_it_ends_in_time():
    now = [0]
    quarantine = Quarantine(600, lambda: now[0])
    assert quarantine.suspect([A.key, B.key]) == quarantine.suspect([A.key, B.key]) == []
    quarantine.acquit(B.key)
    assert quarantine.suspect([A.key, B.key]) == [A.key]
    quarantine.ban(A.key, "it crashed")
    quarantine.adopt({}, {B.key: Ban("it hung", 700)})
    assert "600 s, because it crashed" in str(quarantine.refusal(A.key))
    now[0] = 600
    assert not quarantine.refusal(A.key) and quarantine.refusal(B.key)


@pytest.mark.parametrize("executors", [20, pytest.param(1000, marks=pytest.mark.long)])
def test_a_fleet_with_ten_models_to_an_executor_answers_all_through_bursts(executors):
    report = simulate(executors, 10 * executors, seconds=30)
    assert report["unanswered"] == 0 and report["refused"] < report["requests"] / 100
    assert report["p99_ms"] < 1000 and report["cold_starts"] < 0.05
    assert 0.3 < report["utilisation"] < 0.8  # In batches of one, the traffic would take 0.54.
