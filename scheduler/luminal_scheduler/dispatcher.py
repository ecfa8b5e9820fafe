"""Moves batches from one device type's queue to its idle executors, and the answers back."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from luminal.errors import InputError
from luminal.ir.dtypes import Array
from luminal_billing.shares import Batch, Share, split
from luminal_infra import metrics
from luminal_infra.errors import DeviceFullError, OverloadedError, UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.queueing import Entry, FairQueue, Runnable
from luminal_scheduler.streams import Streams

if TYPE_CHECKING:  # Nothing here needs Ray.
    from luminal_scheduler.pool import Pool, RemoteExecutor

_MOST_CRASHES = 2
_TICK_SECONDS = 0.25
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    outputs: Mapping[str, Array]
    share: Share


class Dispatcher:
    """An idle executor takes a lone request at once. Batches are what queued while it was busy."""

    def __init__(self, device: str, pool: Pool, settings: Settings) -> None:
        self.device = device
        self.queue = FairQueue(
            settings.max_queued_requests, settings.max_queued_bytes, settings.max_batch_size
        )
        self.pool = pool
        self._patience = settings.queue_timeout_seconds
        self._idle: list[RemoteExecutor] = []
        self._busy: dict[RemoteExecutor, asyncio.Task[None]] = {}
        self._futures: dict[Entry, asyncio.Future[Answer]] = {}
        self.streams = Streams(lambda: (*self._idle, *self._busy), settings)
        metrics.streams.labels(device).set_function(lambda: len(self.streams))
        metrics.queued_requests.labels(device).set_function(lambda: len(self.queue))
        metrics.executors.labels(device).set_function(lambda: self.executors)

    @property
    def executors(self) -> int:
        return len(self._idle) + len(self._busy)

    def can_take(self, org_id: int) -> bool:
        return (
            bool(self.executors) and self.queue.has_room(org_id) and self.streams.has_room(org_id)
        )

    def admit(self, org_id: int) -> None:
        if not self.queue.has_room(org_id):
            raise OverloadedError(
                "Your organisation's queue is full. Retry shortly, or send fewer requests at once."
            )

    async def run(
        self,
        runnable: Runnable,
        inputs: Mapping[str, Array],
        sizes: Mapping[str, int],
        reply_bytes: int = 0,
    ) -> Answer:
        entry = Entry(runnable, inputs, sizes, time.monotonic_ns(), reply_bytes)
        future = self._futures[entry] = asyncio.Future[Answer]()
        self.queue.put(entry)
        self._dispatch()
        try:
            return await future
        except asyncio.CancelledError:
            self.queue.withdraw(entry)
            raise
        finally:
            del self._futures[entry]

    async def watch(self) -> None:
        """Keep up with the pool, and give up on requests that have waited too long."""
        while True:
            for executor in [executor for executor in self._idle if executor.gone]:
                self._idle.remove(executor)
                self._dismiss(executor, "It ended while idle.")
            if not self.pool.size and (self.queue or self.streams):
                await self.pool.start()
            if self.executors < self.pool.size:
                known = {executor.id for executor in (*self._idle, *self._busy)}
                for executor in await self.pool.newcomers(known):
                    _log.info("Executor %s joined the %s pool", executor.id, self.device)
                    self._idle.append(executor)
                self._dispatch()
            late = self.queue.expire(time.monotonic_ns() - int(self._patience * 1e9))
            message = f"No {self.device} executor was free within {self._patience:g} s. Retry."
            self._fail(late, UnavailableError(message))
            self.streams.tend()
            await asyncio.sleep(_TICK_SECONDS)

    def _dispatch(self) -> None:
        while self._idle and (batch := self.queue.take()):
            # The executor that worked last is the likeliest to hold the model, and warm.
            executor = self._idle.pop()
            self._busy[executor] = asyncio.create_task(self._occupy(executor, batch))

    async def _occupy(self, executor: RemoteExecutor, batch: list[Entry]) -> None:
        started = time.monotonic_ns()
        try:
            await self._run_apart_from_faults(executor, batch)
        except ExecutorLostError as error:
            self._dismiss(executor, str(error))
            self._retry(batch, error)
        except Exception as error:
            self._fail(batch, error)
            self._idle.append(executor)
        else:
            self._idle.append(executor)
        del self._busy[executor]
        self.queue.account(batch[0].runnable.org_id, time.monotonic_ns() - started)
        self._dispatch()

    async def _run_apart_from_faults(self, executor: RemoteExecutor, batch: list[Entry]) -> None:
        """A bad index or a lack of memory fails a whole batch. Halve it until one fails alone."""
        try:
            await self._run(executor, batch)
        except (InputError, DeviceFullError) as error:
            if len(batch) == 1:
                self._fail(batch, error)
                return
            metrics.split_batches.labels(self.device).inc()
            await self._run_apart_from_faults(executor, batch[: len(batch) // 2])
            await self._run_apart_from_faults(executor, batch[len(batch) // 2 :])

    async def _run(self, executor: RemoteExecutor, entries: list[Entry]) -> None:
        runnable = entries[0].runnable
        batching = runnable.batching if len(entries) > 1 else None
        inputs = batching.merge([e.inputs for e in entries]) if batching else entries[0].inputs
        sent_ns = time.monotonic_ns()
        ran = await executor.run(runnable.org_id, runnable.artifact, inputs)
        parts = (
            batching.split(ran.outputs, [e.sizes for e in entries]) if batching else [ran.outputs]
        )
        works = [entry.work for entry in entries]
        batch = Batch(f"bat_{secrets.token_hex(12)}", len(entries), sum(works), ran.execution_ns)
        metrics.batch_size.labels(self.device).observe(batch.size)
        for entry, outputs, ns in zip(entries, parts, split(ran.execution_ns, works), strict=True):
            if future := self._unanswered(entry):
                queue_ns = sent_ns - entry.queued_ns + ran.lease_ns
                share = Share(batch, entry.work, ns, queue_ns, ran.load_ns)
                future.set_result(Answer(outputs, share))

    def _dismiss(self, executor: RemoteExecutor, why: str) -> None:
        _log.warning("Executor %s left the %s pool. %s", executor.id, self.device, why)
        executor.dismiss()

    def _retry(self, batch: Sequence[Entry], error: ExecutorLostError) -> None:
        for entry in filter(self._unanswered, reversed(batch)):
            entry.crashed()
            if entry.crashes < _MOST_CRASHES:
                self.queue.put(entry, first=True)
            else:
                self._fail([entry], error)

    def _fail(self, entries: Sequence[Entry], error: Exception) -> None:
        for future in filter(None, map(self._unanswered, entries)):
            future.set_exception(error)

    def _unanswered(self, entry: Entry) -> asyncio.Future[Answer] | None:
        future = self._futures.get(entry)
        return None if future is None or future.done() else future
