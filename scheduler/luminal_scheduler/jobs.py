"""Compile jobs in the database: queued, running, then succeeded or failed."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Select, Update, func, select, update

from luminal.client.records import Allotment, Progress
from luminal_infra.database import Database
from luminal_infra.schema import builds, compile_jobs, deployments, now, versions
from luminal_scheduler.compile_task import Built, Job
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming
from luminal_scheduler.versions import UNFINISHED


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def resume(self) -> None:
        """Queue again what was running when the platform last ended."""
        running = update(compile_jobs).where(compile_jobs.c.state == "running")
        self._execute(running.values(state="queued", progress=None))

    def claim(self, device: str, *, search: bool) -> Job | None:
        """Take the oldest search, or the oldest first compile. A search waits for that."""
        job, build, version = compile_jobs.c, builds.c, versions.c
        kind = (job.budget > 0) & build.artifact.is_not(None) if search else job.budget == 0
        query = (
            select(job.id, job.build_id, job.budget, job.crashes)
            .add_columns(build.version_id, build.device, build.allotment)
            .add_columns(version.deployment_id, version.number, version.org_id)
            .add_columns(version.graph_id, version.precision, version.samples)
            .select_from(compile_jobs.join(builds).join(versions))
            .where(job.state == "queued", build.device == device, kind)
            .order_by(job.id)
            .limit(1)
        )
        with self._database.write() as connection:
            if (row := connection.execute(query).mappings().first()) is None:
                return None
            allotment = row["allotment"] and Allotment(**row["allotment"])
            claimed = Job(**{**row, "allotment": allotment})
            connection.execute(_set(claimed, state="running"))
            return claimed

    def report(self, job: Job, progress: Progress) -> None:
        self._execute(_set(job, progress=progress.model_dump()))

    def retry(self, job: Job) -> None:
        self._execute(_set(job, state="queued", progress=None, crashes=job.crashes + 1))

    def succeed(self, job: Job, built: Built, timing: Timing | TokenTiming | None) -> None:
        """Swap the artifact in. Once each device has one, go live, unless a newer version is."""
        lacking = _builds_of(job).where(builds.c.artifact.is_(None))
        self._execute(
            _set(job, state="succeeded", progress=None, finished_at=now(), artifact=built.artifact),
            update(builds)
            .where(builds.c.id == job.build_id)
            .values(artifact=built.artifact, timing=timing and asdict(timing)),
            update(deployments)
            .where(deployments.c.id == job.deployment_id, ~lacking.exists())
            .where(func.coalesce(deployments.c.live_version, 0) < job.number)
            .values(live_version=job.number),
        )

    def fail(self, job: Job, error: str) -> None:
        """What was live stays live. With a first compile, all its version's searches fail."""
        jobs = compile_jobs.c
        doomed = jobs.id == job.id
        if not job.budget:
            doomed |= (jobs.budget > 0) & jobs.build_id.in_(_builds_of(job))
        statement = update(compile_jobs).where(doomed, jobs.state.in_(UNFINISHED))
        self._execute(
            statement.values(state="failed", progress=None, error=error, finished_at=now())
        )

    def _execute(self, *statements: Update) -> None:
        with self._database.write() as connection:
            for statement in statements:
                connection.execute(statement)


def _builds_of(job: Job) -> Select[int]:
    return select(builds.c.id).where(builds.c.version_id == job.version_id)


def _set(job: Job, **values: Any) -> Update:
    return update(compile_jobs).where(compile_jobs.c.id == job.id).values(**values)
