"""The dispatcher, with executors that double their input and can be made to fail."""

import asyncio
import inspect
from functools import partial

import pytest

from luminal.errors import InputError
from luminal_infra.errors import DeviceFullError, OverloadedError, UnavailableError
from luminal_infra.settings import Settings
from tests.scheduler.pools import BAD, FATAL, HUGE, MODEL_BYTES, SLOW, LocalExecutor, running, until
from tests.scheduler.requests import entry


def with_pool(size=1, kind=LocalExecutor, **options):
    """Runs a test in a loop, with a dispatcher as its first argument."""

    def decorate(test):
        def run(tmp_path, **arguments):
            async def work():
                async with running(Settings(home=tmp_path, **options), size, kind) as dispatcher:
                    await test(dispatcher, **arguments)

            asyncio.run(work())

        first, *others = inspect.signature(test).parameters.values()
        run.__signature__ = inspect.Signature([first.replace(name="tmp_path"), *others])
        return run

    return decorate


def send(dispatcher, value=1, patience=None, **fields):
    e = entry(value=value, **fields)
    return asyncio.create_task(dispatcher.run(e.runnable, e.inputs, e.sizes, patience=patience))


async def outcomes(*tasks):
    results = await asyncio.gather(*tasks, return_exceptions=True)
    return [r if isinstance(r, Exception) else r.outputs["y"][0].item() for r in results]


async def occupy(dispatcher):
    task = send(dispatcher, SLOW)
    await until(lambda: [SLOW] in dispatcher.pool.batches)
    return task


@with_pool()
async def test_the_first_request_goes_alone_and_the_rest_split_one_batch_by_their_rows(dispatcher):
    await dispatcher.load(entry().runnable)
    answers = await asyncio.gather(*(send(dispatcher, n, rows=n) for n in (1, 2, 3)))
    assert dispatcher.pool.batches == [[1], [2, 2, 3, 3, 3]]
    assert [a.outputs["y"].tolist() for a in answers] == [[[2]], [[4]] * 2, [[6]] * 3]
    assert [(a.share.execution_ns, a.share.load_ns) for a in answers] == [
        (n * 10**9, 0) for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(("value", "error"), [(BAD, InputError), (HUGE, DeviceFullError)])
@with_pool()
async def test_a_request_that_fails_its_batch_is_the_only_one_to_fail(dispatcher, value, error):
    results = await outcomes(*(send(dispatcher, n) for n in (1, 2, value, 3, 4)))
    assert dispatcher.pool.batches[0] == [1, 2, value, 3, 4]
    assert isinstance(results.pop(2), error) and results == [2, 4, 6, 8]


@with_pool()
async def test_a_slow_load_holds_up_no_other_model_and_shows_as_load_time(dispatcher):
    waiting = send(dispatcher, artifact="slow")
    assert await outcomes(send(dispatcher, 2), send(dispatcher, 3, artifact="b")) == [4, 6]
    assert not waiting.done()
    dispatcher.pool.gates["load"].set()
    assert (await waiting).share.load_ns > 0
    assert (await send(dispatcher, artifact="slow")).share.load_ns == 0


@with_pool()
async def test_an_artifact_that_cannot_load_fails_its_own_requests_with_its_code(dispatcher):
    refused, good = await outcomes(send(dispatcher, artifact="foreign"), send(dispatcher))
    assert (refused.code, "another CPU" in str(refused), good) == ("artifact_refused", True, 2)


@with_pool(executor_memory_bytes=3 * MODEL_BYTES)
async def test_many_models_pass_through_a_small_memory_and_leave_nothing_behind(dispatcher):
    await dispatcher.load(entry(artifact="kept").runnable, keep=600)
    tasks = [send(dispatcher, n, org=n % 7, artifact=str(n)) for n in range(100)]
    assert await outcomes(*tasks) == list(range(0, 200, 2))
    (executor,), placement = dispatcher.pool.executors.values(), dispatcher.placement
    assert len(executor.loaded) <= 3 and len(placement._holders) <= 3
    assert not (placement._cold or placement._loads or dispatcher.queue._tallies)


@with_pool(size=2)
async def test_a_model_whose_requests_wait_spreads_to_an_idle_executor(dispatcher):
    first = await occupy(dispatcher)
    assert await outcomes(send(dispatcher, 2)) == [4] and not first.done()
    assert [executor.loaded for executor in dispatcher.pool.executors.values()] == [{"a"}] * 2


@with_pool()
async def test_a_request_outlives_two_executors_and_is_answered_once(dispatcher):
    pool, task = dispatcher.pool, send(dispatcher, SLOW)
    for tries in (1, 2):
        await until(lambda tries=tries: len(pool.batches) == tries)
        pool.executors["0"].kill()
    await until(lambda: not dispatcher.executors)
    pool.gates["run"].set()
    assert await outcomes(task) == [2 * SLOW] and not dispatcher.roster.quarantine.bans


@with_pool()
async def test_a_model_that_crashes_executors_is_quarantined_and_the_others_go_on(dispatcher):
    values = (1, FATAL, 3)
    before, fatal, _ = await outcomes(*map(partial(send, dispatcher), values))
    assert (before, fatal.code) == (2, "model_quarantined")
    assert sum(FATAL in batch for batch in dispatcher.pool.batches) == 3
    later, other = await outcomes(send(dispatcher), send(dispatcher, artifact="b"))
    assert ("died 3 times" in str(later), other) == (True, 2)


@with_pool(executor_timeout_seconds=1.5)
async def test_a_model_that_hangs_is_quarantined_and_those_behind_it_go_on(dispatcher):
    hanging = await occupy(dispatcher)
    behind = send(dispatcher, artifact="b")
    (error,) = await outcomes(hanging)
    dispatcher.pool.gates["run"].set()  # A process that is killed gives up its lease.
    assert (error.code, await outcomes(behind)) == ("model_quarantined", [2])


@with_pool(executor_silence_seconds=1)
async def test_an_executor_that_vanishes_with_its_sockets_open_loses_no_request(dispatcher):
    pool, task = dispatcher.pool, await occupy(dispatcher)
    pool.executors["0"].silent = pool.executors["0"].dead = True
    await until(lambda: not dispatcher.executors)
    pool.gates["run"].set()
    assert await outcomes(task) == [2 * SLOW] and pool.batches == [[SLOW]] * 2


@with_pool()
async def test_an_executor_that_is_leaving_finishes_its_batch_before_it_is_let_go(dispatcher):
    task, (executor,) = await occupy(dispatcher), dispatcher.pool.executors.values()
    executor.leaving = True
    await until(lambda: not dispatcher.executors)
    assert executor.gateways
    dispatcher.pool.gates["run"].set()
    assert await outcomes(task) == [2 * SLOW] and dispatcher.pool.batches == [[SLOW]]
    await until(lambda: not executor.gateways)


@with_pool(size=0)
async def test_a_request_waits_for_an_empty_pool_within_its_own_deadline(dispatcher):
    patient, (hasty,) = send(dispatcher), await outcomes(send(dispatcher, patience=0.01))
    assert isinstance(hasty, UnavailableError) and "free within 0.01 s" in str(hasty)
    assert dispatcher.demand().waiting
    dispatcher.pool.names.add("0")
    assert await outcomes(patient) == [2]


@with_pool(max_batch_size=1)
async def test_a_deadline_that_the_waiting_work_rules_out_is_refused_at_once(dispatcher):
    for value in (1, 1, SLOW, 1, 1, 1):
        send(dispatcher, value)
    await until(lambda: [SLOW] in dispatcher.pool.batches)
    dispatcher.admit(entry().runnable, 3)
    dispatcher.admit(entry(org=2).runnable, 1)
    with pytest.raises(OverloadedError, match="3 s of work") as refusal:
        dispatcher.admit(entry().runnable, 1)
    assert refusal.value.retry_after == 2
