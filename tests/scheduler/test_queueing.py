import weakref
from dataclasses import replace

from luminal_scheduler.queueing import Queue, Runnable
from tests.scheduler.requests import entry

KEY = 1, "a"


def queue_of(*entries, requests=100, nbytes=10**6, batch=100):
    queue = Queue(requests, nbytes, batch)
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
    batches = [queue.take(key) for key in (KEY, KEY, (1, "b"), (2, "a"))]
    assert batches == [[a, b], [wide], [other_model], [other_org]] and not queue.lines


def test_a_batch_stops_at_its_work_its_size_and_the_graphs_range():
    def rows(queue):
        return [member.sizes["rows"] for member in queue.take(KEY)]

    assert rows(queue_of(*(entry(rows=n, work=4) for n in (2, 3, 2, 1)))) == [2, 2]
    assert rows(queue_of(entry(rows=7, work=4), entry())) == [7]
    assert rows(queue_of(*(entry() for _ in range(5)), batch=3)) == [1, 1, 1]
    assert rows(queue_of(*(entry(rows=3) for _ in range(3)))) == [3, 3]


def test_a_request_that_crashed_an_executor_or_cannot_be_merged_goes_alone():
    first, suspect, last = entry(), replace(entry(), crashes=1), entry()
    unbatched = replace(entry(), runnable=Runnable(*KEY))
    queue = queue_of(first, suspect, unbatched, last)
    assert [queue.take(KEY) for _ in range(3)] == [[first, last], [suspect], [unbatched]]


def test_the_inputs_of_an_unbatched_request_are_freed_without_a_garbage_collection():
    queue = queue_of(replace(entry(), runnable=Runnable(*KEY)))
    inputs = weakref.ref(queue.take(KEY)[0].inputs["x"])
    assert inputs() is None


def test_a_full_queue_shuts_out_only_its_own_organisation():
    for queue in (queue_of(entry(), entry(), requests=2), queue_of(entry(width=25), nbytes=100)):
        assert (queue.has_room(1), queue.has_room(2)) == (False, True)
        queue.take(KEY)
        assert queue.has_room(1)


def test_outputs_to_come_count_against_the_queue_until_their_request_is_withdrawn():
    greedy, modest = replace(entry(), reply_bytes=100), entry()
    queue = queue_of(greedy, modest, nbytes=100)
    assert not queue.has_room(1)
    queue.withdraw(greedy)
    queue.withdraw(greedy)
    assert (queue.has_room(1), queue.take(KEY)) == (True, [modest])
