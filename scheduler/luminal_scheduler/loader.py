"""Has executors load models: for the requests that wait, and ahead of any."""

import asyncio
import time
from collections.abc import Callable

from luminal_infra import metrics
from luminal_infra.settings import Settings
from luminal_scheduler.executor import ExecutorLostError
from luminal_scheduler.orders import ChatModel, Errand, Pulse
from luminal_scheduler.queueing import Runnable
from luminal_scheduler.residency import Key
from luminal_scheduler.roster import Roster
from luminal_scheduler.seats import Seat

_LOOK_AGAIN_SECONDS = 0.1
_AFTER_FAILURE_SECONDS = 1.0


class Loader:
    def __init__(
        self, roster: Roster, settings: Settings, refuse: Callable[[Key, Exception], None]
    ) -> None:
        """`refuse` fails the requests that wait for a model which cannot be loaded."""
        self.warming = 0
        self._roster = roster
        self._placement = roster.placement
        self._settings = settings
        self._refuse = refuse

    async def for_queue(self, seat: Seat, key: Key) -> None:
        holdings, load_ns = None, 0
        try:
            if pulse := await self._load(seat, key, Errand(load=key)):
                holdings, load_ns = pulse.holdings, pulse.load_ns
                if pulse.fault:
                    raise pulse.fault.error()
        except Exception as error:
            if self._placement.copies(key):  # Those serve on.
                await asyncio.sleep(_AFTER_FAILURE_SECONDS)
            else:
                self._refuse(key, error)
        self._placement.loaded(seat, key, holdings, load_ns)

    async def warm(self, model: Runnable | ChatModel, copies: int, keep: float) -> None:
        errand = Errand(load=model if isinstance(model, ChatModel) else model.key, keep=keep)
        seconds = self._settings.queue_timeout_seconds
        deadline = time.monotonic() + seconds
        self.warming += 1
        try:
            while not await self._load_copies(model.key, copies, errand):
                if time.monotonic() >= deadline:
                    raise self._roster.none_free(seconds)
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        finally:
            self.warming -= 1

    async def _load_copies(self, key: Key, copies: int, errand: Errand) -> bool:
        """False if there is no executor, or one is lost on the way."""
        self._roster.quarantine.check(key)
        homes = self._placement.homes(key, copies)
        pulses = await asyncio.gather(*(self._load(seat, key, errand) for seat in homes))
        for seat, pulse in zip(homes, pulses, strict=True):
            self._placement.learn(seat, pulse.holdings if pulse else None)
        if fault := next((pulse.fault for pulse in pulses if pulse and pulse.fault), None):
            raise fault.error()
        return bool(pulses) and all(pulses)

    async def _load(self, seat: Seat, key: Key, errand: Errand) -> Pulse | None:
        """None if the executor is lost."""
        if not (executor := self._roster.executors.get(seat)):
            return None
        executor.loads.append(key)
        try:
            pulse = await executor.load(errand, self._settings.executor_timeout_seconds)
        except ExecutorLostError:
            self._roster.died(executor)
            return None
        finally:
            executor.loads.remove(key)
        if pulse.load_ns:
            metrics.model_loads.labels(self._roster.device).inc()
        return pulse
