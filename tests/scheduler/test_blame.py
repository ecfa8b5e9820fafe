"""Which model is blamed when an executor dies: the one that was at work, and no bystander."""

import time

import pytest

from luminal_executors.generation import Request
from luminal_infra.errors import UnavailableError
from luminal_scheduler.quarantine import MOST_CRASHES
from luminal_scheduler.witness import Witness
from tests.executors.generation.models import engine, greedy, scrambled
from tests.scheduler.pools import FATAL, SLOW, Connections, LocalExecutor, until
from tests.scheduler.requests import entry
from tests.scheduler.test_dispatcher import outcomes, send, with_pool
from tests.scheduler.test_streams import read, start


@with_pool(size=4, max_batch_size=1)
async def test_a_machine_that_dies_with_many_copies_of_a_model_does_not_quarantine_it(dispatcher):
    pool = dispatcher.pool
    await dispatcher.load(entry().runnable, copies=4)
    tasks = [send(dispatcher, SLOW) for _ in range(4)]
    await until(lambda: len(pool.batches) == 4)
    for executor in pool.executors.values():
        executor.kill()
    await until(lambda: not dispatcher.executors)
    pool.gates["run"].set()
    assert await outcomes(*tasks) == [2 * SLOW] * 4


class DiesOfAnotherGateway(LocalExecutor):
    def run(self, *batch):
        if len(self.pool.batches) < MOST_CRASHES:
            with self._on_device((2, "deadly")):
                self.pool.batches.append([FATAL])
                self.kill()
                self.pool.gates["run"].wait()
        return super().run(*batch)


@with_pool(kind=DiesOfAnotherGateway)
async def test_a_batch_that_waits_behind_another_gateways_crashing_model_is_not_blamed(dispatcher):
    assert await outcomes(send(dispatcher)) == [2]
    assert dispatcher.pool.batches == [[FATAL]] * MOST_CRASHES + [[1]]


class SlowToAdmit(Connections):
    def add(self, connection):
        time.sleep(0.3)
        super().add(connection)


@pytest.fixture
def slow_witness(monkeypatch):
    begin = Witness.__init__

    def slow(witness):
        begin(witness)
        witness.gateways = SlowToAdmit()

    monkeypatch.setattr(Witness, "__init__", slow)


@with_pool()
async def test_a_crash_just_after_an_executor_has_joined_counts(dispatcher, slow_witness):
    (error,) = await outcomes(send(dispatcher, FATAL))
    assert error.code == "model_quarantined"
    assert dispatcher.pool.batches == [[FATAL]] * MOST_CRASHES


class DiesOfLoading(LocalExecutor):
    def load(self, artifact):
        if artifact.name == "deadly":
            self.kill()
            self.pool.gates["load"].wait()
        return super().load(artifact)


@pytest.fixture(params=[Connections, SlowToAdmit])
def any_admission(request, monkeypatch):
    monkeypatch.setattr("tests.scheduler.pools.Connections", request.param)


@with_pool(kind=DiesOfLoading)
async def test_a_model_whose_load_crashes_executors_is_quarantined(dispatcher, any_admission):
    (error,) = await outcomes(send(dispatcher, artifact="deadly"))
    assert error.code == "model_quarantined"
    assert await outcomes(send(dispatcher)) == [2]


class DiesOfAStep(LocalExecutor):
    """Organisation 1 crashes it while 2 has a reply under way, which ends once 1 is banned."""

    def _generate(self, model, loop):
        def step(tokens):
            if model.org_id == 1:
                self.kill()
                self.pool.gates["run"].wait()
            return scrambled(tokens)

        if model.org_id == 2:
            self.pool.gates["banned"].wait()
        loop.run(engine(100, step)[0], 0)


@with_pool(kind=DiesOfAStep)
async def test_a_reply_outlives_the_executors_that_another_models_reply_crashes(dispatcher):
    deadly, innocent = (
        start(dispatcher.streams, Request([2], 9), org=org, live=False) for org in (1, 2)
    )
    with pytest.raises(UnavailableError, match="quarantined"):
        await read(deadly)
    dispatcher.pool.gates["banned"].set()
    ((delta,),) = await read(innocent)
    assert delta.ids == greedy([2], 9)
