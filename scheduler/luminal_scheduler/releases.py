"""Which versions and artifacts a name reaches, in the database, and the history of that."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select, update

from luminal.client.releasing import Cause, Release
from luminal_infra.schema import now
from luminal_infra.schema.serving import builds, compile_jobs, deployments, releases, versions
from luminal_scheduler import events
from luminal_scheduler.versions import UNFINISHED


def earlier(history: Sequence[Release], existing: Collection[int]) -> Release | None:
    """How the version before the live one last served.

    A version that was rolled back is passed over, so that a second rollback goes further back.
    """
    trail: list[Release] = []
    for release in history:
        if release.canary_percent is not None or release.version not in existing:
            continue
        numbers = [step.version for step in trail]
        if release.version in numbers:
            place = numbers.index(release.version)
            del trail[place : None if release.cause == "rollback" else place + 1]
        trail.append(release)
    return trail[-2] if len(trail) > 1 else None


@dataclass(frozen=True)
class Name:
    """A deployment, within one serial transaction."""

    connection: Connection
    id: int

    def history(self) -> list[Release]:
        query = select(releases).where(releases.c.deployment_id == self.id)
        rows = self.connection.execute(query.order_by(releases.c.number))
        return [Release(**row) for row in rows.mappings()]

    def give(self, number: int, cause: Cause) -> None:
        """Make a version the live one. A canary ends."""
        self._set(live_version=number, canary_version=None, canary_percent=0)
        self.note(number, cause)

    def share(self, number: int, percent: int) -> None:
        self._set(canary_version=number, canary_percent=percent)
        self.note(number, "promote")

    def end_canary(self, cause: Cause) -> None:
        live = select(deployments.c.live_version).where(deployments.c.id == self.id)
        self.give(self.connection.execute(live).scalar_one(), cause)

    def overrule(self, *, up_to: int | None = None, above: int = 0) -> None:
        """These versions no longer take the name when they are compiled."""
        chosen = (versions.c.deployment_id == self.id) & (versions.c.number > above)
        if up_to is not None:
            chosen &= versions.c.number <= up_to
        self.connection.execute(update(versions).where(chosen).values(awaited=False))

    def note(self, number: int, cause: Cause) -> None:
        """Add a version's present artifacts to the history, if the name reaches it."""
        name = self.connection.execute(select(deployments).where(deployments.c.id == self.id)).one()
        if number not in (name.live_version, name.canary_version):
            return
        percent = name.canary_percent if number == name.canary_version else None
        query = (
            select(builds.c.device, builds.c.artifact)
            .join(versions)
            .where(versions.c.deployment_id == self.id, versions.c.number == number)
            .order_by(builds.c.id)
        )
        last = select(func.max(releases.c.number)).where(releases.c.deployment_id == self.id)
        release = (self.connection.scalar(last) or 0) + 1
        self.connection.execute(
            insert(releases).values(
                deployment_id=self.id,
                number=release,
                cause=cause,
                version=number,
                canary_percent=percent,
                artifacts={row.device: row.artifact for row in self.connection.execute(query)},
            )
        )
        role = "live" if percent is None else f"a canary for {percent}% of requests"
        events.record(self.connection, self.id, number, f"Release {release} ({cause}): {role}.")

    def _set(self, **values: int | None) -> None:
        statement = update(deployments).where(deployments.c.id == self.id).values(values)
        self.connection.execute(statement)


def call_off(connection: Connection, build_ids: Collection[int]) -> None:
    """End the builds' unfinished jobs. One that has started still counts towards the quota."""
    job = compile_jobs.c
    unfinished = job.build_id.in_(build_ids) & job.state.in_(UNFINISHED)
    connection.execute(delete(compile_jobs).where(unfinished, job.state == "queued"))
    statement = update(compile_jobs).where(unfinished)
    connection.execute(statement.values(state="cancelled", progress=None, finished_at=now()))
