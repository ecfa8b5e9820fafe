"""A gateway's real metering, caps and ledger, around a device that does as each request says."""

import asyncio
import secrets
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from fastapi import Request

import luminal as lm
from luminal.client.caps import NewCap
from luminal_billing.shares import Batch, Share, Spent
from luminal_executors import generation
from luminal_gateway.errors import explain
from luminal_gateway.metering import metered
from luminal_gateway.routes.caps import set_cap
from luminal_gateway.services import Services
from luminal_infra.errors import ServiceError, UnavailableError
from luminal_infra.lookup import CachedLookup
from luminal_infra.settings import Settings
from luminal_scheduler.dispatcher import Answer
from luminal_scheduler.orders import Fault, News
from luminal_scheduler.streams import Stream
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming

MS = 10**6
"""What the builds were timed at, for a row and for a token."""

_graph = lm.Graph()
(_graph.input("x", ("rows",)) * 2).retrieve("y")
_GRAPH = SimpleNamespace(bundle=SimpleNamespace(main=_graph.program()))
_ROWS, _TOKENS = Timing({"rows": 1}, MS, 8, 8, 8 * MS), TokenTiming(MS, MS, 1, MS)
_STEP_SECONDS = 0.025


@dataclass
class Call:
    """A request, what the device does with it, and what its caller is told."""

    secret: str
    rows: int = 1
    ns: int = MS
    """What it really takes, or what each of its steps does."""
    steps: int = 0
    """With any, it is a stream."""
    windows: int = 1
    """The streams that it takes, one after another, as a long recording does."""
    seconds: float = 0
    fails: bool = False
    hangs_up_after: float | None = None
    reads_after: float = 0
    repeat: str | None = None
    graph: str = "first"
    context: int | None = None
    name: str = field(default_factory=lambda: secrets.token_hex(8))
    """Its receipt has this as its artifact."""

    ran_ns: int = 0
    tokens: int = 0
    status: int | None = None
    message: str | None = None
    request_id: str | None = None


class Device:
    """In the scheduler's place."""

    lifecycle = property(lambda self: self)

    async def note_failure(self, *_):
        pass

    async def run(self, model, parts, patience):
        call = model.call
        await asyncio.sleep(call.seconds)
        if call.fails:
            raise UnavailableError("The executor died.")
        call.ran_ns = call.ns
        batch = Batch(f"bat_{call.name}", 1, call.rows, call.ns)
        return [Answer({}, Share(batch, call.rows, call.ns, 0, 0))]

    def generate(self, model, requests, **_):
        withdrawn = []
        stream = Stream(None, 0, SimpleNamespace(withdraw=withdrawn.append))
        stream.stepping = asyncio.create_task(self._step(model.call, stream, withdrawn))
        stream.stepping.add_done_callback(lambda _: stream.end())
        return stream

    async def _step(self, call, stream, withdrawn):
        await asyncio.sleep(call.seconds)
        steps = 0
        while steps < call.steps and not withdrawn:
            steps, call.ran_ns = steps + 1, call.ran_ns + call.ns
            stream.hear(News(0, [generation.Delta(0, 0, [0])], execution_ns=call.ran_ns))
            await asyncio.sleep(_STEP_SECONDS)
        ns, counts = call.ran_ns, dict.fromkeys(("work", "steps", "batch_work"), steps)
        spent = Spent(execution_ns=ns, batch_execution_ns=ns, batch_size=1, **counts)
        if call.fails:
            call.ran_ns = 0
            stream.hear(News(0, fault=Fault("platform", "The executor died.")))
        else:
            stream.hear(News(0, spent=spent, execution_ns=ns))


class Desk:
    """Make it on the loop that will run it."""

    def __init__(self, database, home, gateways=1, **settings):
        cluster = SimpleNamespace(offers={}, warnings=[], default="cpu")
        services = self.services = Services(Settings(home=home, **settings), "", database, cluster)
        clock, prices = asyncio.get_running_loop().time, services.prices
        services.caller_with = CachedLookup(services.accounts.authenticate, clock=clock)
        services.price_of = CachedLookup(lambda device: prices.current()[device], clock=clock)
        services.membership.reports = dict.fromkeys(range(gateways))
        services.scheduler = Device()
        self.working = asyncio.create_task(services.purses.work())
        self._app = SimpleNamespace(state=SimpleNamespace(services=services))

    async def set_cap(self, secret, limit, period="month", key_id=None):
        wanted = NewCap(limit_nanousd=limit, period=period, key_id=key_id)
        return await set_cap(wanted, self.services, await self.services.caller_with(secret))

    async def call(self, call, **state):
        state["request_id"] = f"req_{call.name}"
        try:
            state["caller"] = await self.services.caller_with(call.secret)
            await self._serve(self.request(call, state), call)
            call.status = 200
        except ServiceError as error:
            call.status, call.message = explain(error)
        call.request_id = state["request_id"]
        return call

    def request(self, call, state):
        async def receive():
            if call.hangs_up_after is None:
                await asyncio.Future()
            await asyncio.sleep(call.hangs_up_after)
            return {"type": "http.disconnect"}

        headers = [(b"idempotency-key", call.repeat.encode())] if call.repeat else []
        scope = {"type": "http", "app": self._app, "path": "/", "headers": headers, "state": state}
        return Request(scope, receive)

    async def _serve(self, request, call):
        async def take(deltas):
            request.state.request_id = meter.request_id
            call.tokens += sum(len(delta.ids) for delta in deltas)
            await asyncio.sleep(call.reads_after)

        async with metered(request, model_for(call), b"") as meter:
            if call.steps:
                for _ in range(call.windows):
                    call.ran_ns = 0
                    await meter.generate([generation.Request([0] * call.rows)], take, live=True)
            else:
                await meter.run({"x": np.zeros(call.rows, np.float32)})


def model_for(call):
    return SimpleNamespace(
        call=call,
        version=SimpleNamespace(
            name="chat" if call.steps else "tensor",
            number=1,
            graph=SimpleNamespace(id=call.graph),
            context=call.context,
        ),
        build=SimpleNamespace(device="cpu", timing=_TOKENS if call.steps else _ROWS),
        runnable=SimpleNamespace(artifact=call.name),
        graph=_GRAPH,
    )
