"""Quarantines in the database, through which gateways share them and a deploy lifts them."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.exc import SQLAlchemyError

from luminal.client.records import Quarantined
from luminal_infra.database import Database
from luminal_infra.schema import now
from luminal_infra.schema.serving import builds, deployments, quarantines, versions
from luminal_scheduler import events
from luminal_scheduler.quarantine import Ban, Quarantine
from luminal_scheduler.residency import Key

_SHARE_SECONDS = 1.0
_USERS = select(
    deployments.c.name, versions.c.deployment_id, versions.c.number, builds
).select_from(builds.join(versions).join(deployments, deployments.c.id == versions.c.deployment_id))


class Bans:
    def __init__(self, database: Database, quarantine: Quarantine) -> None:
        self._database = database
        self._quarantine = quarantine
        self._sharing = asyncio.Lock()

    async def work(self) -> None:
        while True:
            with suppress(SQLAlchemyError):  # This gateway's own bans hold meanwhile.
                await self.share()
            await asyncio.sleep(_SHARE_SECONDS)

    async def share(self) -> None:
        async with self._sharing:
            told = dict(self._quarantine.unshared)
            self._quarantine.adopt(told, await asyncio.to_thread(self._exchange, told))

    async def lift(self, org_id: int, version_id: int) -> None:
        """Those of a version, and those of artifacts that never got as far as a version."""
        if any(key[0] == org_id for key in self._quarantine.bans):
            await self.share()
        await asyncio.to_thread(self._lift, org_id, version_id)
        await self.share()

    async def of(self, org_id: int) -> list[Quarantined]:
        bans = {key: ban for key, ban in self._quarantine.bans.items() if key[0] == org_id}
        return await asyncio.to_thread(self._describe, bans) if bans else []

    def _exchange(self, told: Mapping[Key, Ban]) -> dict[Key, Ban]:
        if told:
            with self._database.write() as connection:
                connection.execute(delete(quarantines).where(quarantines.c.until <= now()))
                for key, ban in told.items():
                    _record(connection, key, ban)
        with self._database.read() as connection:
            rows = connection.execute(select(quarantines).where(quarantines.c.until > now()))
            return {(r.org_id, r.artifact): Ban(r.reason, r.until.timestamp()) for r in rows}

    def _lift(self, org_id: int, version_id: int) -> None:
        artifact = builds.c.artifact == quarantines.c.artifact
        own = select(builds.c.id).where(artifact, builds.c.version_id == version_id).exists()
        used = _USERS.where(artifact, versions.c.org_id == org_id).exists()
        with self._database.write() as connection:
            connection.execute(
                delete(quarantines).where(quarantines.c.org_id == org_id, own | ~used)
            )

    def _describe(self, bans: Mapping[Key, Ban]) -> list[Quarantined]:
        with self._database.read() as connection:
            return [
                Quarantined(
                    model=f"{user.name}@{user.number}",
                    device=user.device,
                    reason=ban.reason,
                    until=datetime.fromtimestamp(ban.until, UTC),
                )
                for (org_id, artifact), ban in bans.items()
                for user in connection.execute(
                    _USERS.where(versions.c.org_id == org_id, builds.c.artifact == artifact)
                )
            ]


def _record(connection: Connection, key: Key, ban: Ban) -> None:
    org_id, artifact = key
    same = quarantines.c.org_id == org_id, quarantines.c.artifact == artifact
    if connection.scalar(select(quarantines.c.org_id).where(*same)):
        return  # Another gateway has seen it too.
    until = datetime.fromtimestamp(ban.until, UTC)
    row = {"org_id": org_id, "artifact": artifact, "reason": ban.reason, "until": until}
    connection.execute(insert(quarantines).values(row))
    users = _USERS.where(versions.c.org_id == org_id, builds.c.artifact == artifact)
    for user in connection.execute(users).all():
        message = f"Quarantined on {user.device} until {until:%H:%M:%S} UTC: {ban.reason}."
        events.record(connection, user.deployment_id, user.number, message)
