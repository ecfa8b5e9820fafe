"""The dispatcher, with executors that double their input and can be made to fail."""

import asyncio

import pytest

from luminal.errors import InputError
from luminal_infra.errors import DeviceFullError, UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.dispatcher import Dispatcher
from luminal_scheduler.executor import Execution, ExecutorLostError
from tests.scheduler.requests import entry

BAD, FATAL, HUGE = -1, -2, -3


class Doubler:
    id, gone = "doubler", False

    def __init__(self, batches):
        self._batches = batches

    async def run(self, org_id, artifact, inputs):
        x = inputs["x"]
        self._batches.append(x[:, 0].tolist())
        await asyncio.sleep(0)
        if FATAL in x:
            raise ExecutorLostError("It died.")
        if BAD in x:
            raise InputError("A bad value.")
        if HUGE in x:
            raise DeviceFullError("No memory.")
        return Execution({"y": x * 2}, load_ns=0, lease_ns=0, execution_ns=1000)

    def dismiss(self):
        pass


class Pool:
    def __init__(self, size):
        self.size, self.batches = size, []

    async def start(self):
        self.size = 1

    async def newcomers(self, known):
        return [Doubler(self.batches)]


class Barren(Pool):
    async def newcomers(self, known):
        return []


def dispatch(*entries, kind=Pool, executors=1, **settings):
    """Each entry's answer or error, and the batches that ran."""

    async def work():
        dispatcher = Dispatcher("test", pool, Settings(**settings))
        watching = asyncio.create_task(dispatcher.watch())
        await asyncio.sleep(0)
        calls = (dispatcher.run(e.runnable, e.inputs, e.sizes) for e in entries)
        results = await asyncio.gather(*calls, return_exceptions=True)
        watching.cancel()
        return results

    pool = kind(executors)
    return asyncio.run(work()), pool.batches


def test_the_first_request_goes_alone_and_the_rest_split_one_batch_by_their_rows():
    answers, batches = dispatch(entry(value=1), entry(value=2), entry(rows=2, value=3))
    assert batches == [[1], [2, 3, 3]]
    assert [answer.outputs["y"].tolist() for answer in answers] == [[[2]], [[4]], [[6], [6]]]
    assert [answer.share.execution_ns for answer in answers] == [1000, 333, 667]


@pytest.mark.parametrize(
    ("value", "error"), [(BAD, InputError), (FATAL, ExecutorLostError), (HUGE, DeviceFullError)]
)
def test_a_request_that_fails_its_batch_is_the_only_one_to_fail(value, error):
    answers, batches = dispatch(*(entry(value=n) for n in (1, 2, value, 3, 4)))
    assert batches[1] == [2, value, 3, 4]
    assert isinstance(answers.pop(2), error)
    assert [answer.outputs["y"].item() for answer in answers] == [2, 4, 6, 8]


def test_the_first_request_starts_a_pool_that_has_no_machine_yet():
    (answer,), _ = dispatch(entry(value=1), executors=0)
    assert answer.outputs["y"].item() == 2


def test_a_request_does_not_wait_for_ever_on_an_empty_pool():
    (error,), _ = dispatch(entry(), kind=Barren, queue_timeout_seconds=0.01)
    assert isinstance(error, UnavailableError) and "No test executor was free" in str(error)
