"""The gateway's end of generation: a stream for each request, fed by its executor's news."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request
from luminal_infra.errors import (
    BadRequestError,
    DeviceFullError,
    GenerationFailedError,
    OverloadedError,
    ServiceError,
    UnavailableError,
)
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.orders import NEWS, ORDERS, Cancel, ChatModel, Fault, News, Start

if TYPE_CHECKING:  # Nothing here needs Ray.
    from luminal_scheduler.pool import RemoteExecutor


class Stream:
    """Gives lists of deltas, at most one for each choice. Whoever opens it must close it."""

    def __init__(self, order: Start, nbytes: int, owner: Streams) -> None:
        self.order = order
        self.nbytes = nbytes
        self.opened_ns = time.monotonic_ns()
        self._owner: Streams | None = owner
        self._unread: dict[tuple[int, int], Delta] = {}
        self._spent = Spent()
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        self._ended = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Delta]:
        while not self._unread:
            if self._ended.is_set():
                raise self._error or StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        deltas, self._unread = list(self._unread.values()), {}
        return deltas

    async def close(self) -> Spent:
        """Stop whatever is unfinished, and learn what it all took. Our failures are free."""
        if owner := self._owner:
            self._owner = None
            owner.withdraw(self)
        await self._ended.wait()
        return self._spent

    def hear(self, news: News) -> None:
        for delta in news.deltas:
            delta.merge_into(self._unread)
        self._changed.set()
        if news.spent or news.fault:
            self._spent = news.spent or self._spent
            self.end(_error(news.fault) if news.fault else None)

    def end(self, error: Exception | None = None) -> None:
        self._error = error
        self._ended.set()
        self._changed.set()


@dataclass
class _Line:
    """The streams that one executor has."""

    listening: asyncio.Task[None]
    streams: dict[int, Stream] = field(default_factory=dict)
    heard_ns: int = 0


class Streams:
    """Those of one device type. An organisation may have so many open, of so many bytes."""

    def __init__(
        self, executors: Callable[[], Iterable[RemoteExecutor]], settings: Settings
    ) -> None:
        self._executors = executors
        self._settings = settings
        self._ids = itertools.count()
        self._unplaced: list[Stream] = []
        self._lines: dict[RemoteExecutor, _Line] = {}
        self._counts = Counter[int]()
        self._bytes = Counter[int]()

    def __len__(self) -> int:
        return self._counts.total()

    def open(
        self,
        model: ChatModel,
        requests: Sequence[Request],
        *,
        prompt_tokens: int,
        live: bool = False,
        nbytes: int = 0,
    ) -> Stream:
        stream = Stream(Start(model, next(self._ids), requests, live, prompt_tokens), nbytes, self)
        self._counts[model.org_id] += 1
        self._bytes[model.org_id] += nbytes
        self._unplaced.append(stream)
        self._place()
        return stream

    def has_room(self, org_id: int) -> bool:
        return (
            self._counts[org_id] < self._settings.max_queued_requests
            and self._bytes[org_id] < self._settings.max_queued_bytes
        )

    def admit(self, org_id: int) -> None:
        if not self.has_room(org_id):
            raise OverloadedError(
                "Your organisation has too many replies in progress. Retry shortly, or send fewer "
                "requests at once."
            )

    def withdraw(self, stream: Stream) -> None:
        order = stream.order
        self._counts[order.model.org_id] -= 1
        self._bytes[order.model.org_id] -= stream.nbytes
        if stream in self._unplaced:
            self._unplaced.remove(stream)
            stream.end()
        for executor, line in self._lines.items():
            if order.stream in line.streams:
                executor.streams.send(ORDERS.encode(Cancel(order.model, order.stream)))

    def tend(self) -> None:
        """Call this often. It finds executors for streams, and gives up on silent ones."""
        self._place()
        now, settings = time.monotonic_ns(), self._settings
        patience, timeout = settings.queue_timeout_seconds, settings.executor_timeout_seconds
        while self._unplaced and now - self._unplaced[0].opened_ns > patience * 1e9:
            error = UnavailableError(f"No executor was free within {patience:g} s. Retry.")
            self._unplaced.pop(0).end(error)
        for executor, line in self._lines.items():
            if line.streams and now - line.heard_ns > timeout * 1e9:
                _fail(line, ExecutorLostError(f"A step of the model ran for over {timeout:g} s."))
                executor.kill()

    def end_all(self, error: Exception) -> None:
        while self._unplaced:
            self._unplaced.pop().end(error)
        for executor, line in self._lines.items():
            for order in (stream.order for stream in line.streams.values()):
                executor.streams.send(ORDERS.encode(Cancel(order.model, order.stream)))
            _fail(line, error)

    def _place(self) -> None:
        executors = [executor for executor in self._executors() if not executor.gone]
        while executors and self._unplaced:
            order = (stream := self._unplaced.pop(0)).order
            # A model stays with one executor, where its requests share steps and prefixes.
            executor = max(executors, key=lambda executor: hash((executor.id, order.model)))
            if executor not in self._lines:
                self._lines[executor] = _Line(asyncio.create_task(self._listen(executor)))
            line = self._lines[executor]
            if not line.streams:
                line.heard_ns = time.monotonic_ns()
            line.streams[order.stream] = stream
            executor.streams.send(ORDERS.encode(order))

    async def _listen(self, executor: RemoteExecutor) -> None:
        """It never waits for a reader, so no slow client can hold up the executor."""
        line = self._lines[executor]
        try:
            with suppress(OSError):
                while True:
                    for news in NEWS.decode(await executor.streams.receive()):
                        if stream := line.streams.get(news.stream):
                            stream.hear(news)
                        if news.spent or news.fault:
                            line.streams.pop(news.stream, None)
                    line.heard_ns = time.monotonic_ns()
        finally:
            del self._lines[executor]
            _fail(line, ExecutorLostError("The executor died while it made this reply. Retry."))


def _fail(line: _Line, error: Exception) -> None:
    while line.streams:
        line.streams.popitem()[1].end(error)


def _error(fault: Fault) -> ServiceError:
    match fault.of:
        case "request":
            return BadRequestError(fault.message)
        case "grammar":
            return BadRequestError(fault.message, code="invalid_json_schema")
        case "model":
            return GenerationFailedError(fault.message)
        case "memory":
            return DeviceFullError(fault.message)
        case "platform":
            return UnavailableError(fault.message)
