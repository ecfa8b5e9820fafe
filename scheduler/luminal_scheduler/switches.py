"""What the owner of a name does to it: promote, roll back, delete."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

from sqlalchemy import delete, select, update

from luminal.client.releasing import Release
from luminal_compiler import VERSION
from luminal_infra.database import Database
from luminal_infra.errors import BadRequestError, ConflictError, NotFoundError
from luminal_infra.schema.serving import builds, compile_jobs, deployments, releases, versions
from luminal_infra.schema.serving import events as events_table
from luminal_scheduler import events
from luminal_scheduler.deployments import find_version, find_versions
from luminal_scheduler.references import Reference
from luminal_scheduler.releases import Name, call_off, earlier
from luminal_scheduler.versions import Version, check_interchangeable


class Switches:
    """Requests move to a version only after `load` has put it on an executor."""

    def __init__(
        self,
        database: Database,
        load: Callable[[Version], Awaitable[None]],
        on_change: Callable[[], None],
    ) -> None:
        self._database = database
        self._load = load
        self._on_change = on_change

    async def promote(self, org_id: int, reference: str, percent: int = 100) -> Version:
        wanted = Reference.whole(reference)
        if wanted.number is None:
            raise BadRequestError(
                f"Name a version, as in {wanted.name}@2; see `luminal history {wanted.name}`."
            )
        version = await asyncio.to_thread(self._promotable, org_id, wanted, percent)
        if percent:
            await self._load(version)
        return await self._change(lambda: self._promote(version, percent))

    async def rollback(self, org_id: int, reference: str, release: int | None = None) -> Version:
        wanted = Reference.whole(reference)
        version, restore = await asyncio.to_thread(self._target, org_id, wanted, release)
        await self._load(version)
        return await self._change(lambda: self._rollback(version, restore=restore))

    async def delete(self, org_id: int, reference: str) -> list[Version]:
        gone = await asyncio.to_thread(self._delete, org_id, Reference.whole(reference))
        self._on_change()
        return gone

    async def _change(self, commit: Callable[[], Version]) -> Version:
        version = await asyncio.to_thread(commit)
        self._on_change()
        return version

    def _promotable(self, org_id: int, wanted: Reference, percent: int) -> Version:
        with self._database.read() as connection:
            version = find_version(connection, org_id, wanted)
            version.check_compiled()
            if percent < 100:
                _check_canary(version, find_version(connection, org_id, Reference(wanted.name)))
        return version

    def _promote(self, loaded: Version, percent: int) -> Version:
        with self._changing(loaded) as (name, version):
            if percent < 100:
                live = find_version(name.connection, version.org_id, Reference(version.name))
                _check_canary(version, live)
            if percent:
                name.overrule()
            if percent == version.percent:
                return version
            if percent == 100:
                name.give(version.number, "promote")
            elif percent:
                name.share(version.number, percent)
            else:
                name.end_canary("promote")
            return _afresh(name, version)

    def _target(self, org_id: int, wanted: Reference, number: int | None) -> tuple[Version, bool]:
        """The version as it is to serve, and whether that is a return to earlier artifacts."""
        with self._database.read() as connection:
            version = find_version(connection, org_id, wanted)
            if version.canary and wanted.number is None and number is None:
                return version, False
            existing = {v.number: v for v in find_versions(connection, org_id, wanted.name)}
            history = Name(connection, version.deployment_id).history()
        if number is None and wanted.number is None:
            release = earlier(history, existing)
        else:
            fitting = (r for r in reversed(history) if wanted.number in (None, r.version))
            release = next((r for r in fitting if number in (None, r.number)), None)
        if release is None:
            which = f"release {number}" if number else "earlier release"
            raise ConflictError(
                f"{wanted} has no {which} to go back to; see `luminal history {wanted.name}`. "
                "For a version that never served, use `luminal promote`.",
                code="no_such_release",
            )
        if release.version not in existing:
            raise NotFoundError(f"{wanted.name}@{release.version} was deleted; deploy it again.")
        return _as_released(existing[release.version], release), True

    def _rollback(self, loaded: Version, *, restore: bool) -> Version:
        with self._changing(loaded) as (name, version):
            name.overrule()
            if restore:
                # Neither a search nor a rebuild for this compiler may undo the owner's choice.
                call_off(name.connection, [build.id for build in loaded.builds])
                for build in loaded.builds:
                    timing = build.timing and asdict(build.timing)
                    name.connection.execute(
                        update(builds)
                        .where(builds.c.id == build.id)
                        .values(artifact=build.artifact, timing=timing, compiler=int(VERSION))
                    )
            name.give(version.number, "rollback")
            return _afresh(name, version)

    def _delete(self, org_id: int, wanted: Reference) -> list[Version]:
        with self._database.write() as connection:
            version = find_version(connection, org_id, wanted)
            name = Name(connection, version.deployment_id)
            if wanted.number is None:
                gone = find_versions(connection, org_id, wanted.name)
                _clear(name)
            elif version.live:
                raise ConflictError(
                    f"{wanted} is live. First promote or roll back to another version, or remove "
                    f"them all with `luminal delete {wanted.name}`.",
                    code="version_in_use",
                )
            else:
                gone = [version]
                if version.percent:
                    name.end_canary("delete")
                events.record(connection, name.id, version.number, "Deleted.")
            _remove(name, gone)
        return gone

    @contextmanager
    def _changing(self, loaded: Version) -> Iterator[tuple[Name, Version]]:
        """The version may have been deleted while it loaded."""
        with self._database.write() as connection:
            name = Name(connection, loaded.deployment_id)
            yield name, _afresh(name, loaded)


def _afresh(name: Name, version: Version) -> Version:
    reference = Reference(version.name, number=version.number)
    return find_version(name.connection, version.org_id, reference)


def _check_canary(version: Version, current: Version) -> None:
    if version.live:
        raise ConflictError(
            f"{version.name}@{version.number} is live, so it gets all that no canary does. "
            "Give --percent to another version."
        )
    if not current.live:
        raise ConflictError(
            f"{version.name} has no live version for a canary to share with. Leave out --percent."
        )
    check_interchangeable(current, version.graph, "Leave out --percent.")


def _as_released(version: Version, release: Release) -> Version:
    restored = (build.with_artifact(release.artifacts[build.device]) for build in version.builds)
    return replace(version, builds=tuple(restored))


def _clear(name: Name) -> None:
    for table in (releases, events_table):
        name.connection.execute(delete(table).where(table.c.deployment_id == name.id))
    name.connection.execute(
        update(deployments)
        .where(deployments.c.id == name.id)
        .values(live_version=None, canary_version=None, canary_percent=0, warm_copies=0)
    )


def _remove(name: Name, gone: list[Version]) -> None:
    connection, ids = name.connection, [version.id for version in gone]
    build_ids = connection.scalars(select(builds.c.id).where(builds.c.version_id.in_(ids))).all()
    call_off(connection, build_ids)
    theirs = compile_jobs.c.build_id.in_(build_ids)
    connection.execute(update(compile_jobs).where(theirs).values(build_id=None))
    connection.execute(delete(builds).where(builds.c.id.in_(build_ids)))
    connection.execute(delete(versions).where(versions.c.id.in_(ids)))
