"""Runs this gateway's jobs, by calling the application as a client would, without a socket."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.types import ASGIApp, Message

from luminal_billing.leases import Entry
from luminal_billing.receipts import storable
from luminal_billing.reservations import Reservation
from luminal_gateway.accounts import Accounts, Caller
from luminal_gateway.chores import surviving
from luminal_gateway.errors import explain
from luminal_gateway.jobs.book import JobBook, Reply, body_key
from luminal_gateway.jobs.claims import MOST_CRASHES, Claim, Claims
from luminal_infra import metrics
from luminal_infra.errors import ServiceError
from luminal_infra.membership import Membership
from luminal_scheduler.executor import ExecutorLostError

_ROUND_SECONDS = 0.5
_GATHER_SECONDS = 0.01
_OWN_FAULTS = ("out_of_memory", "model_quarantined")


@dataclass
class Attempt:
    """Travels with a job's request, and takes the receipt that would have gone to the ledger."""

    caller: Caller
    entry: Entry | None = None
    reservation: Reservation | None = None
    error: Exception | None = None


class JobRunner:
    def __init__(self, book: JobBook, membership: Membership) -> None:
        self._book = book
        self._accounts = Accounts(book.database)
        self._claims = Claims(book, membership.id)
        self._membership = membership
        self._running: dict[Claim, asyncio.Task[None]] = {}
        self._news = asyncio.Event()
        self._review_at = 0.0

    def wake(self) -> None:
        self._news.set()

    async def work(self, app: ASGIApp) -> None:
        """Until cancelled. What is then running goes back to the queue."""
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._news.clear()
                    with surviving("Cannot look for jobs"):
                        for claim in await self._take():
                            self._running[claim] = tasks.create_task(self._attend(app, claim))
                    await asyncio.sleep(_GATHER_SECONDS)  # So that one round serves many wakings.
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._news.wait(), _ROUND_SECONDS)
        finally:
            with surviving("Cannot hand back the running jobs"):
                self._claims.review([])

    async def _take(self) -> list[Claim]:
        if not self._membership.in_touch:  # The others would take the jobs away again.
            return []
        if not self._running and not await asyncio.to_thread(self._claims.any_unfinished):
            return []
        if time.monotonic() >= self._review_at:
            self._review_at = time.monotonic() + _ROUND_SECONDS
            for claim in await asyncio.to_thread(self._claims.review, list(self._running)):
                if task := self._running.pop(claim, None):
                    task.cancel()
        return await asyncio.to_thread(self._claims.take, list(self._running))

    async def _attend(self, app: ASGIApp, claim: Claim) -> None:
        """If not even a postponement can be written, a later review requeues the job."""
        try:
            with surviving(f"Cannot settle job {claim.id}"):
                try:
                    await self._run(app, claim)
                except Exception as error:
                    await asyncio.to_thread(self._claims.postpone, claim, _reason(error))
                    raise
        finally:
            self._running.pop(claim, None)
            self.wake()

    async def _run(self, app: ASGIApp, claim: Claim) -> None:
        attempt = Attempt(await asyncio.to_thread(self._accounts.caller, claim.key_id))
        body = await asyncio.to_thread(self._book.storage.read_bytes, body_key(claim.id))
        charged = 0
        try:
            charged = await self._settle(claim, attempt, await _call(app, claim, attempt, body))
        finally:
            if attempt.reservation:
                attempt.reservation.release(charged)

    async def _settle(self, claim: Claim, attempt: Attempt, reply: Reply) -> int:
        """Finish the job or postpone it, and give what it was charged."""
        error = attempt.error
        why = None if reply.status == 200 else _reason(error) if error else "It was refused."
        # Overload and outages only delay a job. What may be its own doing gets a few tries.
        crashed = reply.status == 500 or isinstance(error, ExecutorLostError)
        crashed |= isinstance(error, ServiceError) and error.code in _OWN_FAULTS
        if why and (claim.crashes + 1 < MOST_CRASHES if crashed else reply.status in (429, 503)):
            await asyncio.to_thread(self._claims.postpone, claim, why, crashed=crashed)
            return 0
        charged = await asyncio.to_thread(self._claims.finish, claim, reply, attempt.entry, why)
        if receipt := attempt.entry and attempt.entry.receipt:
            metrics.requests.labels(attempt.caller.org, receipt.model, receipt.status).inc()
        return charged


async def _call(app: ASGIApp, claim: Claim, attempt: Attempt, body: bytes) -> Reply:
    incoming = asyncio.Queue[Message]()  # After the body it stays silent: a job never hangs up.
    incoming.put_nowait({"type": "http.request", "body": body})
    outgoing: list[Message] = []

    async def send(message: Message) -> None:
        outgoing.append(message)

    scope: dict[str, Any] = {
        "type": "http",
        "method": "POST",
        "path": claim.route,
        "query_string": b"",
        "headers": [(name.encode(), text.encode()) for name, text in claim.headers.items()],
        "state": {"attempt": attempt},
    }
    await app(scope, incoming.get, send)
    start, *parts = outgoing
    headers = {name.decode(): value.decode() for name, value in start["headers"]}
    del headers["x-request-id"]
    return Reply(start["status"], headers, b"".join(part["body"] for part in parts))


def _reason(error: Exception) -> str:
    return storable(explain(error)[1])
