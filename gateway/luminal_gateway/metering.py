"""Every request that reaches a model leaves one receipt, before its reply leaves."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from fastapi import Request
from starlette.types import Receive

from luminal.client.records import Receipt
from luminal.ir.dtypes import Array
from luminal_billing.ledger import attempt_id
from luminal_billing.receipts import Ticket
from luminal_billing.shares import Share, Spent
from luminal_executors import generation
from luminal_gateway.accounts import Caller
from luminal_gateway.deadlines import patience_of
from luminal_gateway.errors import explain
from luminal_gateway.services import Services
from luminal_infra import metrics
from luminal_infra.errors import AbandonedError, GenerationFailedError, UnavailableError
from luminal_infra.schema import now
from luminal_scheduler.scheduler import Model, Scheduler


@dataclass
class Meter:
    """Runs a model, and notes what that used."""

    scheduler: Scheduler
    model: Model
    request_id: str
    """The id of the receipt, if the request is answered."""
    receive: Receive
    patience: float | None
    shares: list[Share] = field(default_factory=list)
    input_tokens: int | None = None
    spent: Spent | None = None

    async def run(self, *parts: Mapping[str, Array]) -> Sequence[Mapping[str, Array]]:
        async with _while_connected(self.receive):
            answers = await self.scheduler.run(self.model, parts, self.patience)
        self.shares += (answer.share for answer in answers)
        return [answer.outputs for answer in answers]

    async def generate(
        self,
        requests: Sequence[generation.Request],
        take: Callable[[list[generation.Delta]], Awaitable[None]],
        *,
        live: bool,
    ) -> Spent:
        """`take` gets all that is new: after each step if `live`, and otherwise at the end."""
        stream = self.scheduler.generate(self.model, requests, live=live, patience=self.patience)
        try:
            async with _while_connected(self.receive):
                async for deltas in stream:
                    await take(deltas)
        finally:
            self.spent = await stream.close()
        return self.spent


@asynccontextmanager
async def metered(request: Request, model: Model, body: bytes) -> AsyncIterator[Meter]:
    """Build the whole reply inside this block: if the platform fails there, nothing is charged.

    A caller who hangs up on generated text, or whose own model fails, pays for what ran. That is
    not under the repeatable id itself, which would make the whole reply free the second time.
    """
    services: Services = request.app.state.services
    caller: Caller = request.state.caller
    version = model.version
    ticket = Ticket(
        id=request.state.request_id,
        key_id=caller.key_id,
        created_at=now(),
        model=version.name,
        version=version.number,
        artifact=model.runnable.artifact,
        price=await services.price_of(model.build.device),
    )
    answer_id = ticket.id
    if key := request.headers.get("Idempotency-Key"):
        same = fingerprint(caller, key, request.scope["path"], body)
        answer_id = await asyncio.to_thread(services.ledger.repeatable_id, same, ticket.created_at)
    patience = patience_of(request, services.settings.queue_timeout_seconds)
    meter = Meter(services.scheduler, model, answer_id, request.receive, patience)
    try:
        yield meter
    except Exception as error:
        if (announced := request.state.request_id) != ticket.id:  # A stream's headers have left.
            ticket = replace(ticket, id=attempt_id(announced, ticket.id.removeprefix("req_")))
        if meter.spent and isinstance(error, AbandonedError):
            receipt = ticket.generated(meter.spent, cancelled=True)
        elif meter.spent and isinstance(error, GenerationFailedError):
            receipt = ticket.generated(meter.spent, error=str(error))
        else:
            receipt = ticket.failed(explain(error)[1])
        with suppress(UnavailableError):  # The caller needs the first fault, not the ledger's.
            await _record(request, services, caller, receipt)
        await services.scheduler.lifecycle.note_failure(version, model.build, error)
        raise
    ticket = replace(ticket, id=answer_id)
    if meter.spent:
        receipt = ticket.generated(meter.spent)
    else:
        receipt = ticket.answered(meter.shares, meter.input_tokens)
    await _record(request, services, caller, receipt)
    phases = {"queue": receipt.queue_ns, "load": receipt.load_ns, "exec": receipt.execution_ns}
    for phase, ns in phases.items():
        metrics.request_seconds.labels(receipt.device, phase).observe(ns / 1e9)
    timing = ", ".join(f"{phase};dur={ns / 1e6:.6f}" for phase, ns in phases.items())
    request.state.request_id, request.state.server_timing = receipt.id, timing.encode()


@asynccontextmanager
async def _while_connected(receive: Receive) -> AsyncIterator[None]:
    """Interrupt the block if the caller hangs up. The request's body must have been read."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watching = asyncio.create_task(watch())
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError:
        raise AbandonedError("The caller hung up before the answer was ready.") from None


async def _record(request: Request, services: Services, caller: Caller, receipt: Receipt) -> None:
    if attempt := request.scope["state"].get("attempt"):
        attempt.receipt = receipt  # A job is charged in the commit that publishes its result.
        return
    await services.ledger_writer.write(caller.org_id, receipt)
    metrics.requests.labels(caller.org, receipt.model, receipt.status).inc()


def fingerprint(caller: Caller, key: str, path: str, body: bytes) -> str:
    """What makes a repeat. The request is part of it, or one key would make all later ones free."""
    digest = hashlib.sha256(repr((caller.key_id, key, path)).encode())
    digest.update(body)
    return digest.hexdigest()
