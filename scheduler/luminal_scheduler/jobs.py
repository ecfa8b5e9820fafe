"""Compile jobs in the database: queued, running, then succeeded, failed or cancelled.

A running job belongs to one lane of one gateway. Whatever a former owner says of it is ignored.
"""

from dataclasses import asdict
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Select, Subquery, case, func, literal, or_, select, update

from luminal.client.records import Allotment, Progress
from luminal_infra.database import Database
from luminal_infra.membership import orphaned
from luminal_infra.schema import now
from luminal_infra.schema.base import UtcTime
from luminal_infra.schema.serving import builds, compile_jobs, versions
from luminal_scheduler import events, holds
from luminal_scheduler.compile_task import Built, Job
from luminal_scheduler.releases import Name
from luminal_scheduler.versions import UNFINISHED, AnyTiming

_job, _before = compile_jobs.c, compile_jobs.alias().c
_ANY_UNFINISHED = select(_job.id).where(_job.state.in_(UNFINISHED)).limit(1)
_ITS_TURN = ~(
    select(_before.id)
    .where(_before.build_id == _job.build_id, _before.id < _job.id, _before.state.in_(UNFINISHED))
    .exists()
)


class Jobs:
    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._owner = owner

    def claim(self, device: str, lane: str, *, search: bool) -> Job | None:
        """Take a search, or a compile without one. Organisations take turns; rebuilds go last."""
        with self._database.read() as connection:  # Idle lanes must not contend with the ledger.
            if connection.scalar(_ANY_UNFINISHED) is None:
                return None
        build, version, turns = builds.c, versions.c, _last_turns(search=search)
        query = (
            select(_job.id, _job.build_id, _job.budget, _job.crashes, _job.rebuild)
            .add_columns(build.version_id, build.device, build.allotment)
            .add_columns(version.deployment_id, version.number, version.org_id)
            .add_columns(version.graph_id, version.precision, version.samples)
            .select_from(compile_jobs.join(builds).join(versions))
            .outerjoin(turns, turns.c.org_id == _job.org_id)
            .where(_job.state == "queued", build.device == device, _ITS_TURN)
            .where(_job.budget > 0 if search else _job.budget == 0)
            .where(or_(_job.not_before.is_(None), _job.not_before <= now()))
            .where(_job.org_id.not_in(holds.being_swept()))
            .order_by(_job.rebuild, turns.c.ended_at.nulls_first(), _job.id)
            .limit(1)
        )
        with self._database.write() as connection:
            self._requeue_abandoned(connection, lane)
            if (row := connection.execute(query).mappings().first()) is None:
                return None
            allotment = row["allotment"] and Allotment(**row["allotment"])
            job = Job(**{**row, "allotment": allotment, "lane": lane})
            taken = {"state": "running", "owner": self._owner, "lane": lane, "progress": None}
            connection.execute(update(compile_jobs).where(_job.id == job.id).values(taken))
            task = f"A search of {job.budget:g} s" if search else "A compile"
            _tell(connection, job, f"{task} starts.")
            return job

    def report(self, job: Job, progress: Progress, *, log: bool = False) -> bool:
        """Whether the job is still this lane's."""
        with self._database.write(serial=False) as connection:
            if (mine := self._set(connection, job, progress=progress.model_dump())) and log:
                _tell(connection, job, f"{progress.stage} {progress.detail}".strip())
            return mine

    def retry(self, job: Job, why: str) -> None:
        with self._database.write() as connection:
            if self._set(connection, job, state="queued", progress=None, crashes=job.crashes + 1):
                _tell(connection, job, f"Trying again. {why}")

    def postpone(self, job: Job, why: str, seconds: float) -> None:
        """For a fault that is not the job's, and so costs it no try. Others may go first."""
        progress = Progress(stage="queue", fraction=0, detail=why).model_dump()
        later = now() + timedelta(seconds=seconds)
        with self._database.write() as connection:
            if self._set(connection, job, state="queued", progress=progress, not_before=later):
                _tell(connection, job, f"Waiting to try again. {why}")

    def succeed(self, job: Job, built: Built, timing: AnyTiming | None) -> None:
        """Swap the artifact in. An awaited version takes its name once each device has one."""
        result = {"artifact": built.artifact, "timing": timing and asdict(timing)}
        this = builds.c.id == job.build_id
        with self._database.write() as connection:
            if not self._finish(connection, job, state="succeeded", **result):
                return
            before = connection.scalar(select(builds.c.artifact).where(this))
            compiler = func.coalesce(builds.c.compiler, int(built.compiler))
            connection.execute(update(builds).where(this).values(compiler=compiler, **result))
            _tell(connection, job, f"Artifact {built.artifact[:16]} is verified and loaded.")
            name = Name(connection, job.deployment_id)
            lacking = _builds_of(job).where(builds.c.artifact.is_(None))
            due = select(versions.c.awaited).where(
                versions.c.id == job.version_id, ~lacking.exists()
            )
            if connection.scalar(due):
                name.overrule(up_to=job.number)
                name.give(job.number, "deploy")
            elif before != built.artifact:
                name.note(job.number, "rebuild" if job.rebuild else "search")

    def fail(self, job: Job, error: str) -> None:
        """What was live stays live. The searches that wait for a compile fail with it."""
        with self._database.write() as connection:
            if not self._finish(connection, job, state="failed", error=error):
                return
            _tell(connection, job, f"Failed. {error}")
            if not job.budget:
                doomed = _job.build_id.in_([job.build_id] if job.rebuild else _builds_of(job))
                connection.execute(
                    update(compile_jobs)
                    .where(doomed, _job.budget > 0, _job.state.in_(UNFINISHED))
                    .values(state="failed", progress=None, error=error, finished_at=now())
                )

    def _requeue_abandoned(self, connection: Connection, lane: str) -> None:
        """A lane that asks for a job has none, whatever it was unable to record of its last."""
        mine = _job.owner == self._owner
        abandoned = (mine & (_job.lane == lane)) | (~mine & orphaned(_job.owner))
        statement = update(compile_jobs).where(_job.state == "running", abandoned)
        connection.execute(statement.values(state="queued", progress=None))

    def _finish(self, connection: Connection, job: Job, **values: Any) -> bool:
        return self._set(connection, job, progress=None, finished_at=now(), **values)

    def _set(self, connection: Connection, job: Job, **values: Any) -> bool:
        held = (_job.state == "running") & (_job.owner == self._owner) & (_job.lane == job.lane)
        statement = update(compile_jobs).where(_job.id == job.id, held).values(values)
        return bool(connection.execute(statement).rowcount)


def _last_turns(*, search: bool) -> Subquery:
    """When each organisation that waits last had a lane of this kind. A running job has it now."""
    waiting = select(_before.org_id).where(_before.state == "queued")
    ended_at = case((_job.state == "running", literal(now(), UtcTime)), else_=_job.finished_at)
    return (
        select(_job.org_id, func.max(ended_at).label("ended_at"))
        .where(_job.org_id.in_(waiting), _job.budget > 0 if search else _job.budget == 0)
        .group_by(_job.org_id)
        .subquery()
    )


def _builds_of(job: Job) -> Select[int]:
    return select(builds.c.id).where(builds.c.version_id == job.version_id)


def _tell(connection: Connection, job: Job, message: str) -> None:
    events.record(connection, job.deployment_id, job.number, f"{job.device}: {message}")
