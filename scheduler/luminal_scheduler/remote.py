"""How an executor is reached, and the gateway's end of it."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from luminal.ir.dtypes import Array
from luminal_infra.errors import UnavailableError
from luminal_scheduler.channel import Channel, Invitation, answering, listen
from luminal_scheduler.executor import Execution, Executor, ExecutorLostError
from luminal_scheduler.orders import ERRANDS, ORDERS, PULSES, Errand, Pulse
from luminal_scheduler.residency import Key
from luminal_scheduler.seats import Seat
from luminal_scheduler.witness import Testimony


@dataclass(frozen=True)
class Introduction:
    batches: Invitation
    streams: Invitation
    errands: Invitation
    witness: Invitation
    lasting: bool
    """Whether its machine would stay without it."""

    @classmethod
    def of(cls, executor: Executor, host: str, gateways: set[socket.socket], lasting: bool) -> Self:
        """Start to listen. `gateways` has a socket for each that is connected."""
        return cls(
            listen(host, answering(executor.run, executor.holdings), gateways),
            listen(host, lambda frame, send: executor.obey(ORDERS.decode(frame), send)),
            listen(
                host, lambda frame, send: send(PULSES.encode(executor.do(ERRANDS.decode(frame))))
            ),
            listen(host, lambda frame, send: send(b"\n"), executor.witness.gateways),
            lasting,
        )


class RemoteExecutor:
    """Its calls raise `ExecutorLostError` once it has died or been dismissed."""

    batches: Channel
    streams: Channel
    _pulses: Channel

    def __init__(self, name: str, introduction: Introduction, kill: Callable[[], object]) -> None:
        self.seat = Seat(name)
        self.lasting = introduction.lasting
        self.kill = kill
        self.loads: list[Key] = []
        """Those under way, for the queue or for warming."""
        self.testimony = Testimony()
        self.blamed: set[Key] = set()
        """For its death."""
        self._introduction = introduction
        self._channels: set[Channel] = set()
        self._dismissed = False

    async def connect(self) -> None:
        witness = self._introduction.witness
        try:
            await self.testimony.connect((witness.host, witness.port), witness.secret)
        except OSError:
            raise ExecutorLostError("The executor cannot be reached.") from None
        self.batches = await self._open(self._introduction.batches)
        self.streams = await self._open(self._introduction.streams)
        self._pulses = await self._open(self._introduction.errands)

    @property
    def gone(self) -> bool:
        return self.batches.closed or self.streams.closed

    async def run(self, org_id: int, artifact: str, inputs: Mapping[str, Array]) -> Execution:
        try:
            return await self.batches.run(org_id, artifact, inputs, self.seat.version)
        except OSError:
            raise ExecutorLostError("The executor died while it ran this request.") from None

    async def poll(self) -> Pulse:
        self.testimony.catch_up()
        return await _ask(self._pulses, Errand(self.seat.version))

    async def load(self, errand: Errand, seconds: float) -> Pulse:
        """Over a socket of its own, which the executor attends in a thread of its own."""
        channel = await self._open(self._introduction.errands)
        try:
            async with asyncio.timeout(seconds):
                return await _ask(channel, errand)
        except TimeoutError:
            raise UnavailableError(f"The model did not load within {seconds:g} s.") from None
        finally:
            self._channels.discard(channel)
            channel.close()

    def dismiss(self) -> None:
        self._dismissed = True
        self.testimony.close()
        while self._channels:
            self._channels.pop().close()

    async def _open(self, invitation: Invitation) -> Channel:
        try:
            channel = await Channel.open(invitation)
        except OSError:
            raise ExecutorLostError("The executor cannot be reached.") from None
        self._channels.add(channel)
        if self._dismissed:
            self.dismiss()
        return channel


async def _ask(channel: Channel, errand: Errand) -> Pulse:
    channel.send(ERRANDS.encode(errand))
    try:
        return PULSES.decode(await channel.receive())
    except OSError:
        raise ExecutorLostError("The executor died.") from None
