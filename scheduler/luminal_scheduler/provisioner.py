"""Sizes one pool. Every gateway reports its demand, and the leader acts on all reports."""

import asyncio
import logging
import time

from luminal_infra.errors import StartupError
from luminal_infra.membership import Membership
from luminal_infra.settings import Settings
from luminal_scheduler.cluster import Cluster
from luminal_scheduler.devices import Offer
from luminal_scheduler.dispatcher import Dispatcher
from luminal_scheduler.pool import RAY_FAULTS
from luminal_scheduler.scaling import Demand, Sizer, first_to_go

_TICK_SECONDS = 0.5
_log = logging.getLogger(__name__)


class Provisioner:
    def __init__(
        self,
        dispatcher: Dispatcher,
        cluster: Cluster,
        membership: Membership,
        settings: Settings,
    ) -> None:
        self.warm_copies = 0
        """The most that one model is to keep, which takes as many executors."""
        self.dispatcher = dispatcher
        self._pool = dispatcher.pool
        self._cluster = cluster
        self._membership = membership
        self._settings = settings
        self._sizer: Sizer | None = None
        self._started = False

    @property
    def _offer(self) -> Offer:
        """It changes as machines come and go."""
        return self._cluster.offers[self._pool.device]

    @property
    def most(self) -> int:
        device, settings = self._pool.device, self._settings
        default = max(self._offer.most, settings.min_executors.get(device, 0))
        return settings.max_executors.get(device, default)

    @property
    def least(self) -> int:
        offer, device, settings = self._offer, self._pool.device, self._settings
        # Where an autoscaler adds machines, an idle executor on each would keep them all.
        elastic = settings.ray_address and device in settings.max_executors
        default = int(not offer.device.accelerator) if elastic else offer.count
        return min(settings.min_executors.get(device, default), self.most)

    @property
    def ready(self) -> bool:
        """At first the whole minimum must be there, as far as there are devices; later, one."""
        expected, present = min(self.least, self._offer.count), self.dispatcher.executors
        self._started = self._started or present >= expected
        return self._started and present >= min(expected, 1)

    async def work(self) -> None:
        membership, device = self._membership, self._pool.device
        while True:
            own = self.dispatcher.demand()
            membership.report = {**membership.report, device: vars(own)}
            others = (report for id, report in membership.reports.items() if id != membership.id)
            demands = [own, *(Demand(**report[device]) for report in others if device in report)]
            try:
                if membership.leads:
                    await self._resize(Demand.of_all(demands))
                else:
                    self._sizer = None
            except (*RAY_FAULTS, RuntimeError) as error:
                _log.warning("Cannot size the %s pool: %s", device, error)
            await asyncio.sleep(_TICK_SECONDS)

    async def _resize(self, demand: Demand) -> None:
        pool = self._pool
        if self._sizer is None:
            if not await pool.call_roll():
                return
            idle_seconds = self._settings.executor_idle_seconds
            self._sizer = Sizer(len(pool.names), idle_seconds, time.monotonic)
        least = max(self.least, self.warm_copies)
        size = self._sizer.size(demand, self.dispatcher.executors, least, self.most)
        if (size == len(pool.names) and not pool.failed) or not await pool.call_roll():
            return
        if pool.failed:
            await self._remove_failed()
        elif size > len(pool.names):
            _log.info("The %s pool grows to %d", pool.device, size)
            await pool.add(size - len(pool.names))
        elif size < len(pool.names):
            _log.info("The %s pool shrinks to %d", pool.device, size)
            executors = self.dispatcher.roster.executors
            lasting = {seat.name for seat, executor in executors.items() if executor.lasting}
            running = {seat.name for seat in executors}  # Serve is slow to notice a lost machine.
            order = first_to_go(sorted(pool.names, reverse=True), running, lasting, demand)
            await pool.remove(order[: len(order) - size])
        await pool.call_roll()

    async def _remove_failed(self) -> None:
        for name, why in self._pool.failed.items():
            if not (self._started or self._settings.ray_address):
                raise StartupError(f"The executor {name} cannot start. {why}")
            _log.error("Executor %s cannot start, and will be asked for again. %s", name, why)
        await self._pool.remove(list(self._pool.failed))
