"""A device whose timer is wildly wrong, with batches and steps competing for it."""

import asyncio
import time
from dataclasses import replace

from luminal_executors.generation import Request
from luminal_infra.settings import Settings
from luminal_scheduler.orders import ChatModel
from tests.executors.generation.models import engine
from tests.scheduler.pools import LocalExecutor, running
from tests.scheduler.requests import entry

YEAR_NS = 365 * 86400 * 10**9


class Boastful(LocalExecutor):
    """A batch claims a second for each row, and a step a year, though no such time passes."""

    def clock(self):
        return time.monotonic_ns()

    def _generate(self, model, loop):
        boasting, recaller = engine()
        honest = recaller.run
        recaller.run = lambda inputs: replace(honest(inputs), execution_ns=YEAR_NS)
        loop.run(boasting, 0)


def test_an_executor_never_bills_more_time_than_has_passed(tmp_path):
    async def batch(dispatcher):
        e = entry(rows=3)
        return (await dispatcher.run(e.runnable, e.inputs, e.sizes)).share.execution_ns

    async def reply(dispatcher, org_id):
        model = ChatModel(org_id, "artifact", "graph", 0)
        stream = dispatcher.streams.open(model, [Request([1], 40)], prompt_tokens=64)
        await anext(stream)
        return (await stream.close()).execution_ns

    async def run():
        async with running(Settings(home=tmp_path), kind=Boastful) as dispatcher:
            started = time.monotonic_ns()
            replies = (reply(dispatcher, org_id) for org_id in (1, 2, 2, 3))
            billed = await asyncio.gather(*replies, *(batch(dispatcher) for _ in range(40)))
            return billed, time.monotonic_ns() - started

    billed, passed_ns = asyncio.run(run())
    assert min(billed) > 0 and sum(billed) <= passed_ns
