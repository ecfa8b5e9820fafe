"""Streams over a real socket to a real executor's loop, around a stand-in for the model."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from luminal_executors import BadInputError
from luminal_executors.generation import Request
from luminal_infra.errors import (
    BadRequestError,
    GenerationFailedError,
    OverloadedError,
    UnavailableError,
)
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.orders import ChatModel
from tests.executors.generation.models import engine, greedy, scrambled
from tests.scheduler.pools import LocalExecutor, dispatcher_of, running, until

ENDLESS = Request([1])
BUG, BAD_INDEX = 39, 38


def slowly(tokens):
    time.sleep(0.001)
    if tokens[0] == BUG:
        raise ZeroDivisionError
    if tokens[0] == BAD_INDEX and len(tokens) > 3:
        raise BadInputError("An index is out of range.")
    return scrambled(tokens)


class Remote(LocalExecutor):
    def _generate(self, model, loop):
        self.engine, self.model = engine(10**5, slowly)
        loop.run(self.engine, 0)


@pytest.fixture
def served(tmp_path):
    @asynccontextmanager
    async def served(**options):
        async with running(Settings(home=tmp_path, **options), kind=Remote) as dispatcher:
            (remote,) = dispatcher.pool.executors.values()
            yield dispatcher.streams, remote
        await until(lambda: not remote._loops)  # It drops the streams of a gateway that has gone.

    return served


def without_executors(**options):
    return dispatcher_of(Settings(**options), size=0).streams


def start(streams, *requests, org=1, **options):
    model = ChatModel(org, "artifact", "graph", 0)
    return streams.open(model, requests, prompt_tokens=64, **{"live": True} | options)


async def read(stream):
    return [deltas async for deltas in stream]


def in_a_loop(test):
    def run(served):
        asyncio.run(test(served))

    return run


@in_a_loop
async def test_a_reader_who_comes_late_finds_one_delta_for_each_choice(served):
    async with served() as (streams, _):
        stream = start(streams, Request([1], 80), Request([2, 3], 5))
        await stream._ended.wait()
        (deltas,) = await read(stream)
        assert [(d.request, d.ids) for d in deltas] == [
            (0, greedy([1], 80)),
            (1, greedy([2, 3], 5)),
        ]
        spent = await stream.close()
        assert (spent.prompt_tokens, spent.completion_tokens, spent.steps) == (3, 85, 80)


@in_a_loop
async def test_closing_a_stream_stops_its_steps_and_it_pays_for_just_those_that_ran(served):
    async with served() as (streams, remote):
        stream = start(streams, ENDLESS)
        await anext(stream)
        spent = await stream.close()
        assert not remote.engine.busy and len(streams) == 0
        assert spent.execution_ns == (1009 + 97) * len(remote.model.steps)
        assert await stream.close() == spent


@in_a_loop
async def test_a_watched_reply_tells_its_time_before_its_text_and_can_be_stopped(served):
    async with served() as (streams, _):
        stream = start(streams, ENDLESS, live=False, watched=True)
        while not stream.execution_ns:
            assert await stream.advance()
        assert stream.repeatable
        stream.stop(OverloadedError("Enough."))
        (delta,) = await anext(stream)
        with pytest.raises(OverloadedError, match="Enough"):
            await anext(stream)
        spent = await stream.close()
        assert spent.execution_ns == stream.execution_ns == (1009 + 97) * len(delta.ids)


@in_a_loop
async def test_an_endless_reply_leaves_turns_for_another_model_and_for_a_search(served):
    def search():
        with remote._lease():
            pass

    async with served() as (streams, remote):
        await anext(endless := start(streams, ENDLESS))
        ((delta,),) = await read(start(streams, Request([2], 9), org=2, live=False))
        assert delta.ids == greedy([2], 9)
        await asyncio.to_thread(search)
        assert (await anext(endless))[0].finish is None


@in_a_loop
async def test_a_stream_whose_executor_is_lost_fails_and_is_free(served):
    async with served() as (streams, remote):
        await anext(stream := start(streams, ENDLESS))
        remote.kill()
        with pytest.raises(ExecutorLostError, match="died"):
            await read(stream)
        assert (await stream.close()).execution_ns == 0


@in_a_loop
async def test_a_reply_that_had_not_begun_is_made_by_the_next_executor(served):
    async with served() as (streams, remote):
        with remote._lease():
            stream = start(streams, Request([2], 9), live=False)
            remote.kill()
            ((delta,),) = await read(stream)
        assert delta.ids == greedy([2], 9) and (await stream.close()).steps == 9


@in_a_loop
async def test_an_executor_that_stays_silent_is_killed(served):
    async with served(executor_timeout_seconds=0.01) as (streams, remote):
        with remote._lease():
            with pytest.raises(ExecutorLostError, match=r"silent for 0\.02 s"):
                await read(start(streams, ENDLESS))
            assert remote.dead


@in_a_loop
async def test_an_executor_that_is_leaving_finishes_its_streams_and_gets_no_more(served):
    async with served() as (streams, remote):
        await anext(stream := start(streams, ENDLESS))
        remote.leaving = True
        await until(lambda: not streams._roster.placement.seats)
        with pytest.raises(UnavailableError, match=r"No test executor was free within 0\.01 s"):
            await read(start(streams, ENDLESS, patience=0.01))
        await anext(stream)
        assert remote.gateways and (await stream.close()).execution_ns > 0
        await until(lambda: not remote.gateways)


@in_a_loop
async def test_a_platform_that_stops_ends_its_streams_for_free(served):
    async with served() as (streams, _):
        await anext(stream := start(streams, ENDLESS))
        streams.end_all(UnavailableError("Stopping."))
        with pytest.raises(UnavailableError, match="Stopping"):
            await read(stream)
        assert (await stream.close()).execution_ns == 0


@in_a_loop
async def test_after_a_bad_request_and_after_a_bug_the_model_still_replies(served):
    async with served() as (streams, _):
        with pytest.raises(BadRequestError, match="empty"):
            await read(start(streams, ENDLESS, Request([])))
        with pytest.raises(UnavailableError, match=r"internal error \(ZeroDivisionError\)"):
            await read(start(streams, Request([BUG])))
        ((delta,),) = await read(start(streams, Request([2], 3), live=False))
        assert delta.ids == greedy([2], 3)


@in_a_loop
async def test_a_stream_whose_own_graph_fails_pays_for_the_steps_before_that(served):
    async with served() as (streams, _):
        with pytest.raises(GenerationFailedError, match="index is out of range"):
            await read(stream := start(streams, Request([BAD_INDEX])))
        spent = await stream.close()
        assert (spent.completion_tokens, spent.execution_ns) == (3, 3 * (1009 + 97))


@pytest.mark.parametrize("limit", [{"max_queued_requests": 2}, {"max_queued_bytes": 100}])
def test_an_organisation_may_only_have_so_much_open(limit):
    streams = without_executors(**limit)
    first, _ = (start(streams, ENDLESS, nbytes=50) for _ in range(2))
    with pytest.raises(OverloadedError):
        streams.admit(1)
    streams.admit(2)
    asyncio.run(first.close())
    streams.admit(1)


def test_a_stream_does_not_wait_for_ever_on_an_empty_pool():
    streams = without_executors(queue_timeout_seconds=1e-9)
    stream = start(streams, ENDLESS)
    streams.tend()
    with pytest.raises(UnavailableError, match="No test executor was free"):
        asyncio.run(read(stream))
