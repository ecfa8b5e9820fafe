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
from luminal_scheduler.channel import Channel, listen
from luminal_scheduler.devices import DEVICES
from luminal_scheduler.executor import Executor, ExecutorLostError
from luminal_scheduler.lease import lease
from luminal_scheduler.orders import ORDERS, ChatModel
from luminal_scheduler.streams import Streams
from tests.executors.generation.models import engine, greedy, scrambled

ENDLESS = Request([1])
BUG, BAD_INDEX = 39, 38


def slowly(tokens):
    time.sleep(0.001)
    if tokens[0] == BUG:
        raise ZeroDivisionError
    if tokens[0] == BAD_INDEX and len(tokens) > 3:
        raise BadInputError("An index is out of range.")
    return scrambled(tokens)


class Remote(Executor):
    """Both ends of an executor."""

    id, gone = "remote", False

    def _generate(self, model, loop):
        self.engine, self.model = engine(10**5, slowly)
        loop.run(self.engine, 0)

    def kill(self):
        self.streams.close()


@pytest.fixture
def served(tmp_path):
    @asynccontextmanager
    async def served(**options):
        settings = Settings(home=tmp_path, **options)
        remote = Remote(DEVICES["cpu"], "cpu", settings)
        invitation = listen(
            "127.0.0.1", lambda frame, send: remote.obey(ORDERS.decode(frame), send)
        )
        remote.streams = await Channel.open(invitation)
        async with asyncio.timeout(60):
            yield Streams(lambda: [remote], settings), remote
            remote.kill()
            while remote._loops:  # An executor drops the streams of a gateway that has gone.
                await asyncio.sleep(0.01)

    return served


def start(streams, *requests, org=1, live=True, nbytes=0):
    model = ChatModel(org, "artifact", "graph", 0)
    return streams.open(model, requests, prompt_tokens=64, live=live, nbytes=nbytes)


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
async def test_an_endless_reply_leaves_turns_for_another_model_and_for_a_search(served):
    def search():
        with lease(remote._settings.run_folder, "cpu"):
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
async def test_an_executor_that_stays_silent_is_killed(served):
    async with served(executor_timeout_seconds=0.01) as (streams, remote):
        with lease(remote._settings.run_folder, "cpu"):
            stream = start(streams, ENDLESS)
            while not remote.streams.closed:
                await asyncio.sleep(0.02)
                streams.tend()
        with pytest.raises(ExecutorLostError, match=r"ran for over 0\.01 s"):
            await read(stream)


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
    streams = Streams(list, Settings(**limit))
    first, _ = (start(streams, ENDLESS, nbytes=50) for _ in range(2))
    with pytest.raises(OverloadedError):
        streams.admit(1)
    streams.admit(2)
    asyncio.run(first.close())
    streams.admit(1)


def test_a_stream_does_not_wait_for_ever_on_an_empty_pool():
    streams = Streams(list, Settings(queue_timeout_seconds=1e-9))
    stream = start(streams, ENDLESS)
    streams.tend()
    with pytest.raises(UnavailableError, match="No executor was free"):
        asyncio.run(read(stream))
