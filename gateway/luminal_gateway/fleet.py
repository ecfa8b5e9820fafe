"""The operator's view of all gateways and executors. Any gateway can give it."""

import asyncio
import socket
from collections.abc import Collection, Mapping

from sqlalchemy import select

from luminal.client.fleet import Executor, Fleet, FleetPool, Gateway, HeldModel
from luminal_gateway import VERSION
from luminal_infra.database import Database
from luminal_infra.membership import Report
from luminal_infra.schema import now
from luminal_infra.schema.accounts import orgs
from luminal_infra.schema.serving import builds, deployments, versions
from luminal_infra.settings import Settings
from luminal_scheduler.fitting import executor_memory
from luminal_scheduler.residency import Key
from luminal_scheduler.scaling import Demand
from luminal_scheduler.scheduler import Scheduler

_REPORT_SECONDS = 1.0


class Lookout:
    def __init__(self, database: Database, scheduler: Scheduler, settings: Settings) -> None:
        self._database = database
        self._scheduler = scheduler
        self._membership = scheduler.membership
        self._settings = settings
        started_at = now().isoformat()
        self._card = {"host": socket.gethostname(), "version": VERSION, "started_at": started_at}
        self._report()

    async def work(self) -> None:
        """Tell the other gateways of this one, with its heartbeats."""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            self._report()

    async def fleet(self) -> Fleet:
        self._report()
        reports = {**self._membership.reports, self._membership.id: self._membership.report}
        held = {
            key
            for dispatcher in self._scheduler.dispatchers.values()
            for seat in dispatcher.roster.executors
            for key in seat.held
        }
        models = await asyncio.to_thread(self._name, held)
        return Fleet(
            gateways=[
                Gateway(
                    id=id,
                    leads=id == next(iter(reports)),
                    answering=id == self._membership.id,
                    queued_requests=sum(report["queued"].values()),
                    streams=sum(report["streams"].values()),
                    **report["card"],
                )
                for id, report in reports.items()
            ],
            pools=[
                self._pool(name, reports.values(), models) for name in self._scheduler.dispatchers
            ],
            warnings=self._scheduler.cluster.warnings,
        )

    def _report(self) -> None:
        dispatchers = self._scheduler.dispatchers.items()
        self._membership.report = {
            **self._membership.report,
            "card": self._card,
            "queued": {device: len(dispatcher.queue) for device, dispatcher in dispatchers},
            "streams": {device: len(dispatcher.streams) for device, dispatcher in dispatchers},
        }

    def _pool(
        self, device: str, reports: Collection[Report], models: Mapping[Key, HeldModel]
    ) -> FleetPool:
        dispatcher = self._scheduler.dispatchers[device]
        offer = self._scheduler.cluster.offers[device]
        busy = Demand.of_all([Demand(**each[device]) for each in reports if device in each]).busy
        return FleetPool(
            device=device,
            devices=offer.count,
            memory_bytes=executor_memory(offer.device, offer.memory_bytes, self._settings),
            queued_requests=sum(report["queued"].get(device, 0) for report in reports),
            streams=sum(report["streams"].get(device, 0) for report in reports),
            executors=[
                Executor(
                    name=seat.name,
                    busy=busy.get(seat.name, 0),
                    free_bytes=seat.free_bytes,
                    draining=seat not in dispatcher.placement.seats,
                    held=[models[key] for key in seat.held if key in models],
                )
                for seat in sorted(dispatcher.roster.executors, key=lambda seat: seat.name)
            ],
        )

    def _name(self, keys: Collection[Key]) -> dict[Key, HeldModel]:
        owners = select(orgs.c.id, orgs.c.name).where(orgs.c.id.in_({org_id for org_id, _ in keys}))
        served = (
            select(versions.c.org_id, builds.c.artifact, deployments.c.name, versions.c.number)
            .select_from(builds.join(versions).join(deployments))
            .where(builds.c.artifact.in_({artifact for _, artifact in keys}))
            .order_by(deployments.c.name, versions.c.number)
        )
        names: dict[Key, list[str]] = {key: [] for key in keys}
        with self._database.read() as connection:
            org_names = {row.id: row.name for row in connection.execute(owners)}
            for org_id, artifact, name, number in connection.execute(served):
                names.get((org_id, artifact), []).append(f"{name}@{number}")
        return {
            key: HeldModel(org=org_names[key[0]], artifact=key[1], models=models)
            for key, models in names.items()
        }
