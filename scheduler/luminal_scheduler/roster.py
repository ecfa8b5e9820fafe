"""The executors that a gateway is in touch with: finding them, and noticing when they go."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from luminal_infra import metrics
from luminal_infra.errors import UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.placement import Placement
from luminal_scheduler.quarantine import CRASHED, MOST_CRASHES, Quarantine
from luminal_scheduler.remote import RemoteExecutor
from luminal_scheduler.residency import Key
from luminal_scheduler.seats import Seat

if TYPE_CHECKING:  # Nothing here needs Ray.
    from luminal_scheduler.pool import Pool

_PULSE_SECONDS = 1.0
_EAGER_SECONDS, _ROLL_CALL_SECONDS = 0.25, 2.0
_log = logging.getLogger(__name__)


class Roster:
    def __init__(
        self,
        pool: Pool,
        placement: Placement,
        quarantine: Quarantine,
        settings: Settings,
        retry: Callable[[Seat], None],
    ) -> None:
        """`retry` gets the seat of each executor that is lost, after any ban that this led to."""
        self.executors: dict[Seat, RemoteExecutor] = {}
        """Those that are draining too."""
        self.device = pool.device
        self.placement = placement
        self.quarantine = quarantine
        self._pool = pool
        self._settings = settings
        self._retry = retry
        self._attended: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def none_free(self, seconds: float) -> UnavailableError:
        message = f"No {self.device} executor was free within {seconds:g} s. Retry."
        return UnavailableError(message, code="no_executor")

    async def watch(self) -> None:
        called_at = -_ROLL_CALL_SECONDS
        while True:
            for executor in [executor for executor in self.executors.values() if executor.gone]:
                self.died(executor)
            expecting = len(self.placement.seats) < max(len(self._pool.names), 1)
            if expecting or time.monotonic() - called_at >= _ROLL_CALL_SECONDS:
                called_at = time.monotonic()
                await self._pool.call_roll()
                for name in self._pool.running - self._attended:
                    self._attended.add(name)
                    self.spawn(self._attend(name))
            await asyncio.sleep(_EAGER_SECONDS)

    def died(self, executor: RemoteExecutor) -> None:
        """Give it up, and count a strike against the models that may be the cause."""
        if executor.seat not in self.executors:
            return
        executor.blamed = self._suspects(executor)
        guilty = self.quarantine.suspect(executor.blamed)
        for entry in executor.seat.batch or ():
            entry.crashes += entry.runnable.key in executor.blamed
            # A model may well answer other requests between the deaths that one request causes.
            if entry.crashes >= MOST_CRASHES:
                guilty.append(entry.runnable.key)
        self.ban(guilty, CRASHED)
        self.lose(executor, "It died.")

    def lose(self, executor: RemoteExecutor, why: str) -> None:
        """Give it up, and blame no model."""
        if self.executors.pop(seat := executor.seat, None):
            _log.warning("Executor %s is lost. %s", seat.name, why)
            metrics.executor_losses.labels(self.device).inc()
            executor.dismiss()
            self._retry(seat)

    def ban(self, keys: Iterable[Key], reason: str) -> None:
        for key in filterfalse(self.quarantine.refusal, keys):
            _log.error("Artifact %s of organisation %d is quarantined: %s", key[1], key[0], reason)
            metrics.quarantines.labels(self.device).inc()
            self.quarantine.ban(key, reason)

    async def _attend(self, name: str) -> None:
        executor = None
        try:
            async with asyncio.timeout(self._settings.executor_silence_seconds):
                if not (executor := await self._pool.introduce(name)):
                    return
                await executor.connect()
                pulse = await executor.poll()
            if pulse.holdings and not pulse.leaving:
                _log.info("Executor %s has joined", name)
                self.executors[executor.seat] = executor
                self.placement.join(executor.seat, pulse.holdings)
                await self._follow(executor)
        except (ExecutorLostError, TimeoutError):
            if executor:
                self.died(executor)
        finally:
            self._attended.discard(name)
            if executor:
                executor.dismiss()

    async def _follow(self, executor: RemoteExecutor) -> None:
        """Until it is lost, or has asked to leave and has finished its work for this gateway."""
        seat = executor.seat
        while seat in self.executors:
            await asyncio.sleep(_PULSE_SECONDS)
            polling = asyncio.create_task(executor.poll())
            # In steps, so that a stall of this process does not count as the executor's silence.
            for _ in range(10):
                await asyncio.wait([polling], timeout=self._settings.executor_silence_seconds / 10)
                if polling.done():
                    break
            else:
                polling.cancel()
                self.lose(executor, "It has gone silent.")
                return
            pulse = polling.result()
            self.placement.learn(seat, pulse.holdings)
            if pulse.stuck:
                seconds = self._settings.executor_timeout_seconds
                self.ban([pulse.stuck], f"one call of it ran for over {seconds:g} s")
                executor.kill()
                self.lose(executor, "A model hung it.")
            elif pulse.leaving:
                self.placement.leave(seat)
                if not seat.occupied and seat in self.executors:
                    del self.executors[seat]
                    _log.info("Executor %s has drained", seat.name)

    def _suspects(self, executor: RemoteExecutor) -> set[Key]:
        """Of this gateway's models there, those that were at work and not just waiting."""
        batch, (running, preparing) = executor.seat.batch or [], executor.testimony.last()
        ours = {*(entry.runnable.key for entry in batch), *executor.seat.streams}
        # A machine takes all its executors with it. Only work that begins after this counts again.
        for other in self.executors.values():
            other.testimony.forget()
        if running in ours:
            retried = any(entry.crashes and entry.runnable.key == running for entry in batch)
            if retried or self.quarantine.has_strike(running):
                return {running}
        return ours.intersection([running]) | ours.union(executor.loads).intersection(preparing)
