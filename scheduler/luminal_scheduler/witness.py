"""What an executor was doing when it died, so that no bystander is blamed for that.

It cannot say so afterwards, so it says so before each piece of work. The words lie unread in a
socket, where they wake nobody, until a gateway needs the last of them.
"""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import orjson

from luminal_scheduler import frames
from luminal_scheduler.residency import Key

_KEPT_BYTES = 2**16


class Statement(NamedTuple):
    running: Key | None = None
    """The last model to get the device."""
    preparing: tuple[Key, ...] = ()
    """Those that are loading, or compiling a grammar, beside it."""


class Witness:
    """The executor's end. Any thread may call it, and it never waits for a gateway."""

    def __init__(self) -> None:
        self.gateways: set[socket.socket] = set()
        self._running: Key | None = None
        self._preparing: list[Key] = []
        self._lock = threading.Lock()

    def running(self, key: Key) -> None:
        with self._lock:
            self._running = key
            self._tell()

    @contextmanager
    def preparing(self, key: Key) -> Iterator[None]:
        with self._lock:
            self._preparing.append(key)
            self._tell()
        try:
            yield
        finally:
            with self._lock:
                self._preparing.remove(key)
                self._tell()

    def _tell(self) -> None:
        line = b"\n%b\n" % orjson.dumps((self._running, self._preparing))
        for gateway in list(self.gateways):
            with suppress(OSError):
                gateway.send(line, socket.MSG_DONTWAIT)


class Testimony:
    """The gateway's end."""

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setblocking(False)
        self._heard = b""

    async def connect(self, address: tuple[str, int], secret: bytes) -> None:
        """It waits for the answer to an empty frame, so that no work begins unwitnessed."""
        loop = asyncio.get_running_loop()
        await loop.sock_connect(self._socket, address)
        await loop.sock_sendall(self._socket, secret + frames.LENGTH.pack(0))
        self._heard = await loop.sock_recv(self._socket, _KEPT_BYTES)
        if not self._heard:
            raise ConnectionResetError

    def catch_up(self) -> None:
        """Call this now and then, or the socket fills up."""
        with suppress(OSError):
            while more := self._socket.recv(_KEPT_BYTES):
                self._heard = (self._heard + more)[-_KEPT_BYTES:]

    def forget(self) -> None:
        self.catch_up()
        self._heard = b""

    def last(self) -> Statement:
        self.catch_up()
        try:
            running, preparing = orjson.loads(self._heard.rstrip().rpartition(b"\n")[2])
        except orjson.JSONDecodeError:  # It has said nothing, or was cut short.
            return Statement()
        return Statement(running and tuple(running), tuple(map(tuple, preparing)))

    def close(self) -> None:
        self._socket.close()
