from dataclasses import replace

from luminal_scheduler.queueing import FairQueue
from tests.scheduler.requests import entry


def queue_of(*entries, requests=100, nbytes=10**6, batch=100):
    queue = FairQueue(requests, nbytes, batch)
    for waiting in entries:
        queue.put(waiting)
    return queue


def test_a_batch_holds_one_organisation_one_artifact_and_one_width():
    a, wide, other_model, other_org, b = entries = [
        entry(),
        entry(width=2),
        entry(artifact="b"),
        entry(org=2),
        entry(rows=3),
    ]
    queue = queue_of(*entries)
    assert [queue.take() for _ in range(5)] == [[a, b], [wide], [other_model], [other_org], []]


def test_a_batch_stops_at_its_work_its_size_and_the_graphs_range():
    def rows(queue):
        return [member.sizes["rows"] for member in queue.take()]

    assert rows(queue_of(*(entry(rows=n, work=4) for n in (2, 3, 2, 1)))) == [2, 2]
    assert rows(queue_of(entry(rows=7, work=4), entry())) == [7]
    assert rows(queue_of(*(entry() for _ in range(5)), batch=3)) == [1, 1, 1]
    assert rows(queue_of(*(entry(rows=3) for _ in range(3)))) == [3, 3]


def test_organisations_get_equal_device_time_whatever_their_requests_cost():
    cost = {1: 30, 2: 10}
    queue, used = queue_of(*(entry(org) for org in cost for _ in range(40)), batch=1), {1: 0, 2: 0}
    for _ in range(40):
        org = queue.take()[0].runnable.org_id
        queue.account(org, cost[org])
        used[org] += cost[org]
    assert used == {1: 300, 2: 300}


def test_idling_earns_no_credit():
    queue, served = queue_of(*(entry(1) for _ in range(30)), batch=1), []
    for turn in range(26):
        if turn == 20:
            for _ in range(10):
                queue.put(entry(2))
        served.append(queue.take()[0].runnable.org_id)
        queue.account(served[-1], 10)
    assert served[20:].count(1) == 3


def test_a_full_lane_shuts_out_only_its_own_organisation():
    for queue in (queue_of(entry(), entry(), requests=2), queue_of(entry(width=25), nbytes=100)):
        assert (queue.has_room(1), queue.has_room(2)) == (False, True)
        queue.take()
        assert queue.has_room(1)


def test_outputs_to_come_count_against_the_lane_until_their_request_is_withdrawn():
    greedy, modest = replace(entry(), reply_bytes=100), entry()
    queue = queue_of(greedy, modest, nbytes=100)
    assert not queue.has_room(1)
    queue.withdraw(greedy)
    queue.withdraw(greedy)
    assert (queue.has_room(1), queue.take()) == (True, [modest])


def test_only_what_has_waited_too_long_expires():
    old, new = entry(queued_ns=5), entry(queued_ns=15)
    queue = queue_of(old, new)
    assert (queue.expire(10), queue.take()) == ([old], [new])
