"""All that happens to a version after its deploy: compiles, switches, rebuilds and removal."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta

from luminal_compiler import VERSION
from luminal_infra.database import Database, DatabaseUnavailableError
from luminal_infra.errors import UnavailableError
from luminal_infra.membership import Membership
from luminal_infra.settings import Settings
from luminal_scheduler.builder import Builder
from luminal_scheduler.devices import DEVICES
from luminal_scheduler.dispatcher import Dispatcher
from luminal_scheduler.garbage import Garbage
from luminal_scheduler.graphs import Graphs
from luminal_scheduler.jobs import Jobs
from luminal_scheduler.pruning import prune_everywhere
from luminal_scheduler.rebuilds import REFUSED, Rebuilds
from luminal_scheduler.storage import Storage
from luminal_scheduler.switches import Switches
from luminal_scheduler.trials import Trials
from luminal_scheduler.versions import Build, Version

_OUTDATED_EVERY_SECONDS = 10.0
_log = logging.getLogger(__name__)


class Lifecycle:
    def __init__(
        self,
        database: Database,
        storage: Storage,
        graphs: Graphs,
        dispatchers: Mapping[str, Dispatcher],
        membership: Membership,
        settings: Settings,
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is told whenever a reference may reach another artifact than before."""
        self.switches = Switches(database, self._load, on_change)
        self._membership = membership
        self._settings = settings
        self._rebuilds = Rebuilds(database)
        self._garbage = Garbage(database, storage, timedelta(seconds=settings.garbage_seconds))
        self._trials = {name: Trials(graphs, each, settings) for name, each in dispatchers.items()}
        jobs = Jobs(database, membership.id)
        self._builders = [
            Builder(DEVICES[name], jobs, trials, membership, settings, on_change)
            for name, trials in self._trials.items()
        ]

    async def work(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for builder in self._builders:
                tasks.create_task(builder.work())
            tasks.create_task(self._as_leader(self._renew, _OUTDATED_EVERY_SECONDS))
            tasks.create_task(self._as_leader(self._collect, self._settings.garbage_seconds))

    def wake(self) -> None:
        """There are new compile jobs."""
        for builder in self._builders:
            builder.wake()

    async def note_failure(self, version: Version, build: Build, error: Exception) -> None:
        """Rebuild the artifact, if the failure is that an executor cannot run it."""
        if isinstance(error, UnavailableError) and error.code == REFUSED:
            with suppress(DatabaseUnavailableError):  # The next refusal will ask again.
                await asyncio.to_thread(self._rebuilds.for_hardware, version, build, str(error))
            self.wake()

    async def _load(self, version: Version) -> None:
        if why := version.stranded(self._trials):
            raise UnavailableError(why)
        for build in (build for build in version.builds if build.device in self._trials):
            assert build.artifact is not None
            trials = self._trials[build.device]
            try:
                await trials.load(version.org_id, version.graph.id, build.artifact, build.allotment)
            except UnavailableError as error:
                await self.note_failure(version, build, error)
                raise

    def _renew(self) -> None:
        self._rebuilds.for_compiler(int(VERSION))

    def _collect(self) -> None:
        self._garbage.sweep()
        if self._settings.ray_address:  # Each gateway prunes its own machine.
            prune_everywhere(self._settings)

    async def _as_leader(self, chore: Callable[[], None], seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                if self._membership.leads:
                    await asyncio.to_thread(chore)
            except UnavailableError as error:
                _log.warning("%s waits for its next turn: %s", chore.__name__, error)
            except Exception:
                _log.exception("%s failed", chore.__name__)
