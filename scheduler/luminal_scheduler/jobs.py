"""Compile jobs in the database: queued, running, then succeeded or failed."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Update, func, select, update

from luminal.client.records import Allotment, Progress
from luminal_infra.database import Database
from luminal_infra.schema import compile_jobs, deployments, now, versions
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
        """Take the oldest search, or the oldest first compile. A search waits until it is live."""
        job, version = compile_jobs.c, versions.c
        kind = (job.budget > 0) & version.artifact.is_not(None) if search else job.budget == 0
        query = (
            select(job.id, job.version_id, job.budget, job.crashes)
            .add_columns(version.deployment_id, version.number, version.org_id)
            .add_columns(version.graph_id, version.device, version.precision, version.samples)
            .add_columns(version.allotment)
            .join(versions)
            .where(job.state == "queued", version.device == device, kind)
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
        """Swap the artifact in, and make the version live unless a newer one already is."""
        self._execute(
            _set(job, state="succeeded", progress=None, finished_at=now(), **asdict(built)),
            update(versions)
            .where(versions.c.id == job.version_id)
            .values(artifact=built.artifact, timing=timing and asdict(timing)),
            update(deployments)
            .where(deployments.c.id == job.deployment_id)
            .where(func.coalesce(deployments.c.live_version, 0) < job.number)
            .values(live_version=job.number),
        )

    def fail(self, job: Job, error: str) -> None:
        """What was live stays live. If this was the first compile, its searches fail with it."""
        jobs = compile_jobs.c
        doomed = jobs.id == job.id if job.budget else jobs.version_id == job.version_id
        statement = update(compile_jobs).where(doomed, jobs.state.in_(UNFINISHED))
        self._execute(
            statement.values(state="failed", progress=None, error=error, finished_at=now())
        )

    def _execute(self, *statements: Update) -> None:
        with self._database.write() as connection:
            for statement in statements:
                connection.execute(statement)


def _set(job: Job, **values: Any) -> Update:
    return update(compile_jobs).where(compile_jobs.c.id == job.id).values(**values)
