"""Running a model for one request: within its caps, and while its caller is there."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from fastapi import Request

from luminal.ir.dtypes import Array
from luminal_billing.reservations import Reservation
from luminal_billing.shares import Share, Spent
from luminal_executors import generation
from luminal_gateway.services import Services
from luminal_infra.errors import AbandonedError
from luminal_scheduler import estimates
from luminal_scheduler.scheduler import Model
from luminal_scheduler.streams import Stream


@dataclass
class Meter:
    """Runs a model, and notes what that used."""

    services: Services
    request: Request
    model: Model
    request_id: str
    """The id of the receipt, if the request is answered."""
    patience: float | None
    reservation: Reservation | None
    """None if no cap limits the request."""
    shares: list[Share] = field(default_factory=list)
    input_tokens: int | None = None
    spent: Spent | None = None

    async def run(self, *parts: Mapping[str, Array]) -> Sequence[Mapping[str, Array]]:
        async with self._while_wanted():
            if self.reservation:
                await self._admit(self.reservation, estimates.of_run(self.model, parts))
            answers = await self.services.scheduler.run(self.model, parts, self.patience)
        self.shares += (answer.share for answer in answers)
        if self.reservation:
            await self.reservation.require(sum(share.execution_ns for share in self.shares))
        return [answer.outputs for answer in answers]

    async def generate(
        self,
        requests: Sequence[generation.Request],
        take: Callable[[list[generation.Delta]], Awaitable[None]],
        *,
        live: bool,
    ) -> Spent:
        """`take` gets all that is new: after each step if `live`, and otherwise at the end.

        A request may generate several times. It gives what all of them have spent.
        """
        before_ns = self.spent.execution_ns if self.spent else 0
        if reservation := self.reservation:
            estimate = estimates.of_generation(self.model, requests)
            async with self._while_wanted():
                if self.spent is None:
                    await self._admit(reservation, estimate)
                else:  # It goes on as a running stream does, on what it has reserved so far.
                    await _cover(reservation, before_ns + estimate.first_ns, estimate.ahead_ns)
        stream = self.services.scheduler.generate(
            self.model, requests, live=live, watched=bool(reservation), patience=self.patience
        )
        # A task of its own, since a caller who reads slowly does not slow the steps.
        renewing = reservation and asyncio.create_task(
            _renew(reservation, stream, before_ns, estimate.ahead_ns)
        )
        try:
            async with self._while_wanted():
                async for deltas in stream:
                    if reservation:
                        await reservation.require(before_ns + stream.execution_ns)
                    await take(deltas)
        finally:
            if renewing:
                renewing.cancel()
            spent = await stream.close()
            self.spent = self.spent.then(spent) if self.spent else spent
        return self.spent

    async def _admit(self, reservation: Reservation, estimate: estimates.Estimate) -> None:
        patience = self.patience or self.services.settings.queue_timeout_seconds
        await reservation.admit(estimate.first_ns, estimate.ahead_ns, patience)

    @asynccontextmanager
    async def _while_wanted(self) -> AsyncIterator[None]:
        """Interrupt the block if the caller hangs up or its key ends. The body has been read."""
        causes: list[Exception] = []

        def interrupt(cause: Exception) -> None:
            if not causes:
                causes.append(cause)
                deadline.reschedule(0)

        async def watch() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass
            interrupt(AbandonedError("The caller hung up before the answer was ready."))

        state, vigil = self.request.scope["state"], self.services.vigil
        try:
            async with asyncio.timeout(None) as deadline:
                watching = asyncio.create_task(watch())
                try:
                    job = "attempt" in state  # Its runner ends it with its key.
                    with nullcontext() if job else vigil.over(state["caller"].key_id, interrupt):
                        yield
                finally:
                    watching.cancel()
        except TimeoutError:
            if not causes:
                raise
            raise causes[0] from None


async def _renew(reservation: Reservation, stream: Stream, before_ns: int, ahead_ns: int) -> None:
    """Reserve ahead of the stream's steps, and stop it once they have used up all that there is."""
    try:
        while await stream.advance():
            await _cover(reservation, before_ns + stream.execution_ns, ahead_ns)
    except Exception as error:
        stream.stop(error)


async def _cover(reservation: Reservation, used_ns: int, ahead_ns: int) -> None:
    if not await reservation.cover(used_ns, ahead_ns):
        raise reservation.refusal(used_ns)
