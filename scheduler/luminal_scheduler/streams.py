"""The gateway's end of generation: a stream for each request, fed by its executor's news."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from luminal_billing.shares import Spent
from luminal_executors.generation import Delta, Request
from luminal_infra.errors import OverloadedError
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.orders import NEWS, ORDERS, Cancel, ChatModel, News, Start
from luminal_scheduler.quarantine import CRASHED, MOST_CRASHES
from luminal_scheduler.remote import RemoteExecutor
from luminal_scheduler.residency import Key
from luminal_scheduler.roster import Roster

_MOST_LOSSES = 2 * MOST_CRASHES
"""A reply must be able to outlast the deaths that put another model in quarantine."""


class Stream:
    """Gives lists of deltas, at most one for each choice. Whoever opens it must close it."""

    def __init__(self, order: Start, nbytes: int, owner: Streams) -> None:
        self.order = order
        self.nbytes = nbytes
        self.opened_ns = time.monotonic_ns()
        self.executor: RemoteExecutor | None = None
        self.losses = self.crashes = 0
        """Its executors that were lost, and those of them for which its model was blamed."""
        self.execution_ns = 0
        """As of its latest news."""
        self._begun = False
        self._owner: Streams | None = owner
        self._unread: dict[tuple[int, int], Delta] = {}
        self._spent = Spent()
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        self._advanced = asyncio.Event()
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

    async def advance(self) -> bool:
        """Wait for news, without reading it. Whether the stream goes on."""
        await self._advanced.wait()
        self._advanced.clear()
        return not self._ended.is_set()

    def stop(self, error: Exception | None = None) -> None:
        """Its reader gets the text that was made until then, and then the error."""
        if owner := self._owner:
            self._owner, self._error = None, self._error or error
            owner.withdraw(self)

    async def close(self) -> Spent:
        """Stop whatever is unfinished, and learn what it all took. Our failures are free."""
        self.stop()
        await self._ended.wait()
        return self._spent

    @property
    def repeatable(self) -> bool:
        """Whether it is still wanted, and none of its text has come."""
        return self._owner is not None and not self._begun

    def hear(self, news: News) -> None:
        self._begun |= bool(news.deltas)
        self.execution_ns = news.execution_ns
        for delta in news.deltas:
            delta.merge_into(self._unread)
        self._changed.set()
        self._advanced.set()
        if news.spent or news.fault:
            self._spent = news.spent or self._spent
            self.end(news.fault.error() if news.fault else None)

    def end(self, error: Exception | None = None) -> None:
        self._error = self._error or error
        for event in (self._ended, self._changed, self._advanced):
            event.set()


@dataclass
class _Line:
    """The streams that one executor has."""

    listening: asyncio.Task[None]
    streams: dict[int, Stream] = field(default_factory=dict)
    heard_ns: int = 0


class Streams:
    """Those of one device type. An organisation may have so many open, of so many bytes."""

    def __init__(self, roster: Roster, settings: Settings) -> None:
        self._roster = roster
        self._settings = settings
        self._ids = itertools.count()
        self._unplaced: deque[Stream] = deque()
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
        watched: bool = False,
        nbytes: int = 0,
        patience: float | None = None,
    ) -> Stream:
        self._roster.quarantine.check(model.key)
        order = Start(model, next(self._ids), requests, live, prompt_tokens, patience, watched)
        stream = Stream(order, nbytes, self)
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
        order, org_id = stream.order, stream.order.model.org_id
        self._counts[org_id] -= 1
        self._bytes[org_id] -= stream.nbytes
        if not self._counts[org_id]:
            del self._counts[org_id], self._bytes[org_id]
        if stream in self._unplaced:
            self._unplaced.remove(stream)
            stream.end()
        elif executor := stream.executor:
            executor.streams.send(ORDERS.encode(Cancel(order.model, order.stream)))

    def tend(self) -> None:
        """Call this often. It finds executors for streams, and gives up on silent ones."""
        self._place()
        now, settings = time.monotonic_ns(), self._settings
        for stream in list(self._unplaced):
            patience = stream.order.patience or settings.queue_timeout_seconds
            if now - stream.opened_ns > patience * 1e9:
                self._unplaced.remove(stream)
                stream.end(self._roster.none_free(patience))
        timeout = settings.executor_backstop_seconds
        for executor, line in self._lines.items():
            if line.streams and now - line.heard_ns > timeout * 1e9:
                executor.kill()
                self._roster.died(executor)
                self._fail(line, ExecutorLostError(f"The model was silent for {timeout:g} s."))

    def end_all(self, error: Exception) -> None:
        while self._unplaced:
            self._unplaced.pop().end(error)
        for executor, line in self._lines.items():
            for order in (stream.order for stream in line.streams.values()):
                executor.streams.send(ORDERS.encode(Cancel(order.model, order.stream)))
            self._fail(line, error)

    def _place(self) -> None:
        roster = self._roster
        while self._unplaced:
            order = (stream := self._unplaced[0]).order
            if refusal := roster.quarantine.refusal(order.model.key):
                self._unplaced.popleft().end(refusal)
                continue
            if not (seat := roster.placement.open_stream(order.model.key)):
                return
            if (executor := roster.executors[seat]).gone:
                roster.placement.close_stream(seat, order.model.key)
                roster.died(executor)
                continue
            if executor not in self._lines:
                self._lines[executor] = _Line(asyncio.create_task(self._listen(executor)))
            line = self._lines[executor]
            if not line.streams:
                line.heard_ns = time.monotonic_ns()
            line.streams[order.stream], stream.executor = self._unplaced.popleft(), executor
            if order.patience:  # It has used some of that up here.
                left = order.patience - (time.monotonic_ns() - stream.opened_ns) / 1e9
                order = replace(order, patience=max(left, 1e-3))
            executor.streams.send(ORDERS.encode(order))

    async def _listen(self, executor: RemoteExecutor) -> None:
        """It never waits for a reader, so no slow client can hold up the executor."""
        line = self._lines[executor]
        try:
            while True:
                for news in NEWS.decode(await executor.streams.receive()):
                    if stream := line.streams.get(news.stream):
                        stream.hear(news)
                        if news.spent:
                            self._roster.quarantine.acquit(stream.order.model.key)
                        if news.spent or news.fault:
                            self._release(line, stream, refused=news.spent is None)
                line.heard_ns = time.monotonic_ns()
        except OSError:
            self._roster.died(executor)
            self._start_again(line, executor.blamed)
        finally:
            del self._lines[executor]
            self._fail(
                line, ExecutorLostError("The executor died while it made this reply. Retry.")
            )

    def _start_again(self, line: _Line, blamed: set[Key]) -> None:
        for stream in reversed(list(line.streams.values())):
            stream.losses += 1
            stream.crashes += (key := stream.order.model.key) in blamed
            if stream.crashes >= MOST_CRASHES:
                self._roster.ban([key], CRASHED)
            elif stream.repeatable and stream.losses < _MOST_LOSSES:
                self._release(line, stream)
                stream.opened_ns = time.monotonic_ns()
                self._unplaced.appendleft(stream)

    def _fail(self, line: _Line, error: Exception) -> None:
        for stream in list(line.streams.values()):
            self._release(line, stream)
            stream.end(self._roster.quarantine.refusal(stream.order.model.key) or error)

    def _release(self, line: _Line, stream: Stream, *, refused: bool = False) -> None:
        assert stream.executor
        seat, key = stream.executor.seat, stream.order.model.key
        self._roster.placement.close_stream(seat, key, refused=refused)
        del line.streams[stream.order.stream]
        stream.executor = None
