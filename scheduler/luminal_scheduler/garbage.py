"""Removing the graphs, artifacts and blobs that no version needs."""

import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache, partial
from json import JSONDecodeError
from typing import TypeAlias

from sqlalchemy import delete, select, tuple_

from luminal_infra.database import Database
from luminal_infra.errors import UnavailableError
from luminal_infra.schema import now
from luminal_infra.schema.accounts import orgs
from luminal_infra.schema.files import graphs
from luminal_infra.schema.serving import builds, releases, versions
from luminal_infra.store import Stored
from luminal_scheduler import holds
from luminal_scheduler.storage import Storage

_Blobs: TypeAlias = Callable[[str], set[str]]

_KINDS = ("artifacts", "blobs", "graphs", "outlines", "samples", "tokenizers")
_log = logging.getLogger(__name__)


class Garbage:
    """An object goes once two sweeps in a row have found it unused.

    The time between them is for requests that still run on what was just replaced or deleted.
    """

    def __init__(
        self,
        database: Database,
        storage: Storage,
        grace: timedelta,
        clock: Callable[[], datetime] = now,
    ) -> None:
        self._database = database
        self._storage = storage
        self._grace = grace
        self._clock = clock
        self._unused: dict[int, set[Stored]] = {}

    def sweep(self) -> None:
        deployed = select(versions.c.org_id, versions.c.graph_id)
        idle = delete(graphs).where(
            graphs.c.used_at < self._clock() - self._grace,
            tuple_(graphs.c.org_id, graphs.c.id).not_in(deployed),
        )
        with self._database.write() as connection:
            connection.execute(idle)
            org_ids = connection.scalars(select(orgs.c.id)).all()
        for org_id in org_ids:
            try:
                self._sweep(org_id)
            except (UnavailableError, JSONDecodeError) as error:
                # With a listing lost or damaged, none of its blobs is known to be unused.
                _log.warning("Cannot collect the garbage of organisation %d: %s", org_id, error)

    def _sweep(self, org_id: int) -> None:
        before = self._unused.pop(org_id, set())
        stored = [item for kind in _KINDS for item in self._storage.store.list(f"{org_id}/{kind}")]
        # Each listing is read once, or a large organisation's would use up the time of the hold.
        blobs = cache(partial(self._storage.blobs, org_id))
        needed = self._needed(org_id, blobs)
        self._unused[org_id] = {item for item in stored if _identity(item.key) not in needed}
        if doomed := self._unused[org_id] & before:
            self._remove(org_id, sorted(item.key for item in doomed), blobs)

    def _remove(self, org_id: int, keys: list[str], blobs: _Blobs) -> None:
        deadline = time.monotonic() + holds.SWEEP_TIME.total_seconds() / 3
        with holds.sweeping(self._database, org_id) as alone:
            if not alone:
                return
            needed = self._needed(org_id, blobs)  # Only now can nothing be added to it.
            for key in keys:
                if _identity(key) not in needed and time.monotonic() < deadline:
                    self._storage.forget(key)

    def _needed(self, org_id: int, blobs: _Blobs) -> set[str]:
        """The hashes of all that versions use now, or would use after a rollback."""
        version, theirs = versions.c, versions.c.org_id == org_id
        released = (releases.c.deployment_id == version.deployment_id) & (
            releases.c.version == version.number
        )
        with self._database.read() as connection:
            needed = {
                *connection.scalars(select(graphs.c.id).where(graphs.c.org_id == org_id)),
                *connection.scalars(select(version.samples).where(theirs)),
            }
            built = connection.scalars(select(builds.c.artifact).join(versions).where(theirs))
            artifacts = set(filter(None, built))
            for by_device in connection.scalars(
                select(releases.c.artifacts).where(released, theirs)
            ):
                artifacts.update(by_device.values())
        return needed.union(artifacts, *map(blobs, artifacts))


def _identity(key: str) -> str:
    """Every object is named by a hash: its own, or that of the graph or artifact it describes."""
    return key.rpartition("/")[2].partition(".")[0]
