"""Does what `Placement` decides for one device type: sends batches, and answers requests."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from luminal.errors import InputError
from luminal.ir.dtypes import Array
from luminal_billing.shares import Batch, Share, split
from luminal_infra import metrics
from luminal_infra.errors import DeviceFullError, OverloadedError
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.loader import Loader
from luminal_scheduler.orders import ChatModel
from luminal_scheduler.placement import Placement
from luminal_scheduler.quarantine import Quarantine
from luminal_scheduler.queueing import Entry, Queue, Runnable
from luminal_scheduler.remote import RemoteExecutor
from luminal_scheduler.residency import Key
from luminal_scheduler.roster import Roster
from luminal_scheduler.scaling import Demand, Gauge
from luminal_scheduler.seats import Seat
from luminal_scheduler.streams import Streams

if TYPE_CHECKING:  # Nothing here needs Ray.
    from luminal_scheduler.pool import Pool

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Answer:
    outputs: Mapping[str, Array]
    share: Share


class Dispatcher:
    """An idle executor takes a lone request at once. Batches are what queued while it was busy."""

    def __init__(self, pool: Pool, quarantine: Quarantine, settings: Settings) -> None:
        self.device, self.pool = pool.device, pool
        self.queue = Queue(
            settings.max_queued_requests, settings.max_queued_bytes, settings.max_batch_size
        )
        self.placement = Placement(
            self.queue,
            lambda seat, batch: self.roster.spawn(self._occupy(seat, batch)),
            lambda seat, key: self.roster.spawn(self._loader.for_queue(seat, key)),
            int(settings.batch_seconds * 1e9),
            time.monotonic_ns,
        )
        self.roster: Roster = Roster(pool, self.placement, quarantine, settings, self._retry)
        self.streams = Streams(self.roster, settings)
        self._loader: Loader = Loader(self.roster, settings, self._refuse)
        self._quarantine = quarantine
        self._settings = settings
        self._gauge = Gauge(self.placement, time.monotonic_ns)
        self._futures: dict[Entry, asyncio.Future[Answer]] = {}
        self._deadlines: dict[Entry, asyncio.TimerHandle] = {}
        metrics.streams.labels(self.device).set_function(lambda: len(self.streams))
        metrics.queued_requests.labels(self.device).set_function(lambda: len(self.queue))
        metrics.executors.labels(self.device).set_function(lambda: self.executors)

    @property
    def executors(self) -> int:
        return len(self.placement.seats)

    def demand(self) -> Demand:
        return self._gauge.read(bool(self.streams or self._loader.warming))

    def can_take(self, org_id: int) -> bool:
        return (
            bool(self.executors) and self.queue.has_room(org_id) and self.streams.has_room(org_id)
        )

    def admit(self, runnable: Runnable, patience: float | None = None) -> None:
        if not self.queue.has_room(runnable.org_id):
            raise OverloadedError(
                "Your organisation's queue is full. Retry shortly, or send fewer requests at once."
            )
        patience = patience or self._settings.queue_timeout_seconds
        if (wait := self.placement.least_wait_ns(runnable.key) / 1e9) > patience:
            raise OverloadedError(
                f"The model has {wait:.3g} s of work waiting, and this request may wait "
                f"{patience:g} s. Retry later, or send fewer requests at once.",
                retry_after=wait - patience,
            )

    async def run(
        self,
        runnable: Runnable,
        inputs: Mapping[str, Array],
        sizes: Mapping[str, int],
        reply_bytes: int = 0,
        patience: float | None = None,
    ) -> Answer:
        """It waits `patience` for an executor, or else the settings' time and its model's load."""
        self._quarantine.check(runnable.key)
        entry = Entry(runnable, inputs, sizes, time.monotonic_ns(), reply_bytes)
        future = self._futures[entry] = asyncio.Future[Answer]()
        self._set_deadline(entry, patience)
        try:
            self.placement.submit(entry)
            return await future
        finally:
            self._deadlines.pop(entry).cancel()
            self.queue.withdraw(entry)
            del self._futures[entry]

    async def load(self, model: Runnable | ChatModel, copies: int = 1, keep: float = 0) -> None:
        """Have it on so many executors, or on all that there are, and evicted last for `keep` s."""
        await self._loader.warm(model, copies, keep)

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.roster.watch())
            while True:
                self._refuse_quarantined()
                self.placement.tend()
                self.streams.tend()
                await asyncio.sleep(_TICK_SECONDS)

    def _set_deadline(self, entry: Entry, patience: float | None) -> None:
        seconds = patience or self._settings.queue_timeout_seconds
        loop = asyncio.get_running_loop()
        self._deadlines[entry] = loop.call_later(seconds, self._expire, entry, patience)

    def _expire(self, entry: Entry, patience: float | None) -> None:
        excused = not patience and self.placement.is_loading(entry.runnable.key)
        if not excused and self.queue.withdraw(entry):
            seconds = patience or self._settings.queue_timeout_seconds
            self._fail([entry], self.roster.none_free(seconds))
        else:  # If it is running, it may yet come back to the queue.
            self._set_deadline(entry, patience and max(patience, _TICK_SECONDS))

    async def _occupy(self, seat: Seat, batch: list[Entry]) -> None:
        if not (executor := self.roster.executors.get(seat)):
            return
        if executor.gone:
            self.roster.lose(executor, "It ended while idle.")
            return
        try:
            # A model that hangs is found sooner, by its executor's pulse. This is for the rest.
            async with asyncio.timeout(self._settings.executor_backstop_seconds):
                await self._run_apart_from_faults(executor, batch)
        except TimeoutError:
            executor.kill()
            self.roster.died(executor)
        except ExecutorLostError:
            self.roster.died(executor)
        except Exception as error:
            self._fail(batch, error)
        self.placement.finished(seat)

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
                queue_ns = sent_ns - entry.queued_ns - entry.load_ns + ran.lease_ns
                share = Share(batch, entry.work, ns, queue_ns, entry.load_ns + ran.load_ns)
                future.set_result(Answer(outputs, share))
        self._quarantine.acquit(runnable.key)
        self.placement.learn(executor.seat, ran.holdings)
        if line := self.queue.lines.get(runnable.key):
            line.time(batch.work, ran.execution_ns)

    def _retry(self, lost: Seat) -> None:
        for entry in filter(self._unanswered, reversed(lost.batch or [])):
            self.queue.put(entry, first=True)
        self._refuse_quarantined()
        self.placement.leave(lost)

    def _refuse_quarantined(self) -> None:
        for key in self._quarantine.bans.keys() & self.queue.lines.keys():
            if error := self._quarantine.refusal(key):
                self._refuse(key, error)

    def _refuse(self, key: Key, error: Exception) -> None:
        self._fail(self.queue.take_all(key), error)

    def _fail(self, entries: Iterable[Entry], error: Exception) -> None:
        for future in filter(None, map(self._unanswered, entries)):
            future.set_exception(error)

    def _unanswered(self, entry: Entry) -> asyncio.Future[Answer] | None:
        future = self._futures.get(entry)
        return None if future is None or future.done() else future
