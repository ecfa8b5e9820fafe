"""Every request that reaches a model leaves one receipt, before its reply leaves."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Self

from fastapi import Request

from luminal.client.billing import Receipt
from luminal_billing.leases import Entry
from luminal_billing.ledger import attempt_id
from luminal_billing.receipts import Ticket
from luminal_billing.reservations import Reservation
from luminal_billing.shares import Spent
from luminal_gateway.accounts import Caller
from luminal_gateway.deadlines import patience_of
from luminal_gateway.errors import explain
from luminal_gateway.meter import Meter
from luminal_gateway.services import Services
from luminal_infra import metrics
from luminal_infra.errors import (
    AbandonedError,
    CapReachedError,
    GenerationFailedError,
    UnavailableError,
)
from luminal_infra.schema import now
from luminal_scheduler.scheduler import Model


@asynccontextmanager
async def metered(request: Request, model: Model, body: bytes) -> AsyncIterator[Meter]:
    """Build the whole reply inside this block: if the platform fails there, nothing is charged."""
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
    answer_id, paid = ticket.id, False
    if key := request.headers.get("Idempotency-Key"):
        # The model counts, or what a small model was paid for would buy a large one's answer.
        target = f"{request.scope['path']} {version.graph.id} {version.context}"
        same = fingerprint(caller, key, target, body)
        answer_id = await asyncio.to_thread(services.ledger.repeatable_id, same, ticket.created_at)
        paid = caller.capped and await asyncio.to_thread(services.ledger.has, answer_id)
    patience = patience_of(request, services.settings.queue_timeout_seconds)
    # The repeat of what is paid for is free, so it runs even when a cap is reached.
    with _Till(request, ticket, capped=caller.capped and not paid) as till:
        meter = Meter(services, request, model, answer_id, patience, till.reservation)
        try:
            yield meter
        except Exception as error:
            if (announced := request.state.request_id) != ticket.id:  # A stream's headers left.
                ticket = replace(ticket, id=attempt_id(announced, ticket.id.removeprefix("req_")))
            with suppress(UnavailableError):  # The caller needs the first fault, not the ledger's.
                if key and meter.spent:
                    paid = await asyncio.to_thread(services.ledger.has, answer_id)
                await till.record(_unfinished(ticket, None if paid else meter.spent, error))
            await services.scheduler.lifecycle.note_failure(version, model.build, error)
            raise
        if key:
            ticket = replace(ticket, id=answer_id)
        if meter.spent:
            receipt = ticket.generated(meter.spent)
        else:
            receipt = ticket.answered(meter.shares, meter.input_tokens)
        await till.record(receipt)
    phases = {"queue": receipt.queue_ns, "load": receipt.load_ns, "exec": receipt.execution_ns}
    asyncio.get_running_loop().call_soon(_observe, receipt.device, phases)  # Behind the reply.
    timing = ", ".join(f"{phase};dur={ns / 1e6:.6f}" for phase, ns in phases.items())
    request.state.request_id, request.state.server_timing = receipt.id, timing.encode()


def _count(org: str, receipt: Receipt) -> None:
    metrics.requests.labels(org, receipt.model, receipt.status).inc()


def _observe(device: str, phases: dict[str, int]) -> None:
    for phase, ns in phases.items():
        metrics.request_seconds.labels(device, phase).observe(ns / 1e9)


def _unfinished(ticket: Ticket, spent: Spent | None, error: Exception) -> Receipt:
    """Generation is paid for if the caller hangs up, its own model fails, or its cap ends it.

    That is not under the repeatable id itself, which would make the whole reply free next time.
    """
    if spent and isinstance(error, AbandonedError):
        return ticket.generated(spent, cancelled=True)
    if spent and isinstance(error, GenerationFailedError | CapReachedError):
        return ticket.generated(spent, error=str(error))
    return ticket.failed(explain(error)[1])


class _Till:
    """Where one request pays. Its reservation lasts until its charge is committed."""

    def __init__(self, request: Request, ticket: Ticket, *, capped: bool) -> None:
        self._services: Services = request.app.state.services
        caller: Caller = request.state.caller
        self._caller = caller
        self._attempt = request.scope["state"].get("attempt")
        self._charged = 0
        purses = self._services.purses
        self.reservation = Reservation(purses, caller.org_id, ticket) if capped else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._attempt:
            self._attempt.reservation = self.reservation
        elif self.reservation:
            self.reservation.release(self._charged)

    async def record(self, receipt: Receipt) -> None:
        caller, reservation = self._caller, self.reservation
        entry = await reservation.entry(receipt) if reservation else Entry(caller.org_id, receipt)
        if self._attempt:  # A job is charged in the commit that publishes its result.
            self._attempt.entry = entry
            return
        self._charged = await self._services.ledger_writer.write(entry)
        asyncio.get_running_loop().call_soon(_count, caller.org, receipt)  # Behind the reply.


def fingerprint(caller: Caller, key: str, target: str, body: bytes) -> str:
    """What makes a repeat. The request is part of it, or one key would make all later ones free."""
    digest = hashlib.sha256(repr((caller.key_id, key, target)).encode())
    digest.update(body)
    return digest.hexdigest()
