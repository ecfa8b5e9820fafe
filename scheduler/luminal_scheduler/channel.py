"""The short way to an executor: sockets for batches, streams, errands and its witness.

A call to a Ray actor takes longer than a small model does. So Ray only carries the invitation,
with its secret, and the work travels here.
"""

import asyncio
import hmac
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Self, TypeAlias

from luminal.errors import InputError
from luminal.ir.dtypes import Array
from luminal_infra.errors import DeviceFullError, UnavailableError
from luminal_scheduler import frames
from luminal_scheduler.executor import Execution
from luminal_scheduler.residency import Holdings

Run: TypeAlias = Callable[[int, str, Mapping[str, Array]], Execution]
Hear: TypeAlias = Callable[[bytes, frames.Send], None]

_GREETING_SECONDS = _CONNECT_SECONDS = 10.0
_AFTER_FAILURE_SECONDS = 0.1
_BUFFER_BYTES = 2**22
# A gateway whose machine vanishes closes no socket. Have the kernel give it up, where it can.
_PERSISTENCE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_USER_TIMEOUT": 30_000}
_FAULTS: Mapping[str, type[Exception]] = {
    kind.__name__: kind for kind in (InputError, UnavailableError, DeviceFullError)
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Invitation:
    host: str
    port: int
    secret: bytes = field(repr=False)


def listen(host: str, hear: Hear, guests: set[socket.socket] | None = None) -> Invitation:
    """The executor's end. It listens in threads of its own for as long as the process lives.

    `guests` has each open connection that has shown the secret.
    """
    present = set() if guests is None else guests
    listener = socket.create_server((host, 0))
    invitation = Invitation(host, listener.getsockname()[1], secrets.token_bytes(32))

    def accept() -> None:
        while True:
            try:
                arguments = listener.accept()[0], invitation.secret, hear, present
                threading.Thread(target=_attend, args=arguments, daemon=True).start()
            except (OSError, RuntimeError) as error:  # Out of descriptors or threads, for now.
                _log.warning("Cannot take a connection: %s", error)
                time.sleep(_AFTER_FAILURE_SECONDS)

    threading.Thread(target=accept, daemon=True).start()
    return invitation


def _attend(
    connection: socket.socket, secret: bytes, hear: Hear, guests: set[socket.socket]
) -> None:
    writing = threading.Lock()

    def send(frame: bytes) -> None:
        with writing:
            connection.sendall(frame)

    with suppress(OSError), connection, connection.makefile("rb") as stream, ExitStack() as end:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in filter(lambda option: hasattr(socket, option), _PERSISTENCE):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _PERSISTENCE[option])
        connection.settimeout(_GREETING_SECONDS)
        if not hmac.compare_digest(stream.read(len(secret)), secret):
            return
        connection.settimeout(None)
        guests.add(connection)
        end.callback(guests.discard, connection)
        while len(prefix := stream.read(frames.LENGTH.size)) == frames.LENGTH.size:
            (length,) = frames.LENGTH.unpack(prefix)
            if len(frame := stream.read(length)) < length:
                return
            hear(frame, send)


def answering(run: Run, holdings: Callable[[int], Holdings | None]) -> Hear:
    """An answer also says what the executor holds, if that is news to its gateway."""

    def answer(frame: bytes) -> bytes:
        order, inputs = frames.decode(frame)
        try:
            fields = dict(vars(run(order["org_id"], order["artifact"], inputs)))
        except Exception as error:
            if type(error) not in _FAULTS.values():
                _log.exception("Cannot run artifact %s", order["artifact"])
            code = getattr(error, "code", None)
            fault = {"fault": type(error).__name__, "message": str(error), "code": code}
            return frames.encode(fault, {})
        outputs, fields["holdings"] = fields.pop("outputs"), holdings(order["seen"])
        return frames.encode(fields, outputs)

    return lambda frame, send: send(answer(frame))


class Channel:
    """The gateway's end. It raises `OSError` once the executor is gone."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, invitation: Invitation) -> Self:
        address = invitation.host, invitation.port
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(*address, limit=_BUFFER_BYTES)
        writer.write(invitation.secret)
        return cls(reader, writer)

    @property
    def closed(self) -> bool:
        return self._reader.at_eof() or self._writer.is_closing()

    def send(self, frame: bytes) -> None:
        """If the executor is gone, the next `receive` says so."""
        if not self.closed:
            self._writer.write(frame)

    async def receive(self) -> bytes:
        try:
            (length,) = frames.LENGTH.unpack(await self._reader.readexactly(frames.LENGTH.size))
            return await self._reader.readexactly(length)
        except asyncio.IncompleteReadError:
            raise ConnectionResetError from None

    async def run(
        self, org_id: int, artifact: str, inputs: Mapping[str, Array], seen: int = -1
    ) -> Execution:
        self.send(frames.encode({"org_id": org_id, "artifact": artifact, "seen": seen}, inputs))
        fields, outputs = frames.decode(await self.receive())
        if "fault" in fields:
            error = _FAULTS.get(fields["fault"], RuntimeError)(fields["message"])
            if isinstance(error, UnavailableError):
                error.code = fields["code"]
            raise error
        if held := fields["holdings"]:
            fields["holdings"] = Holdings(**held | {"models": list(map(tuple, held["models"]))})
        return Execution(outputs, **fields)

    def close(self) -> None:
        """At once, since a machine that has vanished would never take what is still unsent."""
        if not self._writer.is_closing():
            self._writer.transport.abort()
