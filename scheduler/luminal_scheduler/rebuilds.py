"""Compiling stored graphs again, free of charge, when the compiler or the hardware has changed."""

from datetime import timedelta

from sqlalchemy import Connection, insert, or_, select, update

from luminal_infra.database import Database
from luminal_infra.schema import now
from luminal_infra.schema.serving import builds, compile_jobs, deployments, versions
from luminal_scheduler import events
from luminal_scheduler.deployments import find_version
from luminal_scheduler.references import Reference
from luminal_scheduler.releases import call_off
from luminal_scheduler.versions import UNFINISHED, Build, Version

REFUSED = "artifact_refused"
"""The code of an executor's error for an artifact that it cannot run."""

# Where one machine compiles and another of a different kind refuses, a rebuild may never help.
_PAUSE = timedelta(minutes=5)


class Rebuilds:
    def __init__(self, database: Database) -> None:
        self._database = database

    def for_compiler(self, compiler: int) -> int:
        """Rebuild what names reach and an older compiler made. It serves until then."""
        name, version = deployments.c, versions.c
        query = (
            select(name.org_id, name.name, builds.c.device, version.number)
            .select_from(builds.join(versions).join(deployments))
            .where(or_(version.number == name.live_version, version.number == name.canary_version))
            .where(builds.c.compiler < compiler)
        )
        with self._database.read() as connection:
            if connection.execute(query.limit(1)).first() is None:
                return 0
        with self._database.write() as connection:
            outdated = connection.execute(query.limit(100)).all()
            for org_id, *reference in outdated:
                found = find_version(connection, org_id, Reference(*reference))
                (build,) = found.builds
                settle = update(builds).where(builds.c.id == build.id).values(compiler=compiler)
                connection.execute(settle)
                _queue(connection, found, build, [build.promised_budget], "The compiler is newer.")
        return len(outdated)

    def for_hardware(self, version: Version, build: Build, why: str) -> None:
        """An executor refused the artifact. The default schedule is the quickest way back."""
        job = compile_jobs.c
        recent = select(job.id).where(job.build_id == build.id, job.rebuild, job.budget == 0)
        recent = recent.where(job.state.in_(UNFINISHED) | (job.finished_at > now() - _PAUSE))
        current = select(builds.c.id).where(
            builds.c.id == build.id, builds.c.artifact == build.artifact
        )
        with self._database.write() as connection:
            if connection.scalar(current) and not connection.scalar(recent):
                call_off(connection, [build.id])  # Nothing may keep it waiting.
                _queue(connection, version, build, sorted({0, build.promised_budget}), why)


def _queue(
    connection: Connection, version: Version, build: Build, budgets: list[float], why: str
) -> None:
    for budget in budgets:
        job = {"org_id": version.org_id, "build_id": build.id, "budget": budget, "rebuild": True}
        connection.execute(insert(compile_jobs).values(job))
    news = f"{build.device}: Rebuilding from the stored graph. {why}"
    events.record(connection, version.deployment_id, version.number, news)
