"""Jobs as their callers see them. The row is the truth: its objects are stored before it."""

import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, delete, func, insert, select, update

from luminal.client.jobs import Job, JobState
from luminal_gateway.accounts import Caller
from luminal_infra.database import Database
from luminal_infra.errors import ConflictError, NotFoundError, OverloadedError, TooLargeError
from luminal_infra.schema import now
from luminal_infra.schema.serving import inference_jobs as jobs
from luminal_scheduler.storage import Storage

UNFINISHED = jobs.c.state.in_(("queued", "running"))

_ORPHAN_AGE = timedelta(hours=1)  # Until then, an object's row may be on its way.


@dataclass(frozen=True)
class Submission:
    route: str
    model: str
    headers: Mapping[str, str]
    body: bytes
    fingerprint: str | None = None
    """The same for a repeat with the same idempotency key."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes


def body_key(job_id: str) -> str:
    return f"jobs/{job_id}.body"


def result_key(job_id: str, attempt: int) -> str:
    """An attempt that has lost its job cannot overwrite the result that was charged."""
    return f"jobs/{job_id}.{attempt}"


class JobBook:
    def __init__(
        self, database: Database, storage: Storage, clock: Callable[[], datetime] = now
    ) -> None:
        self.database = database
        self.storage = storage
        self.clock = clock
        self._life = timedelta(seconds=storage.settings.job_seconds)

    def submit(self, caller: Caller, wanted: Submission) -> Job:
        with self.database.read() as connection:  # A refusal or a repeat stores nothing.
            if earlier := self._admit(connection, caller, wanted):
                return earlier
        job_id = f"job_{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"  # In order of time.
        self.storage.put_bytes(body_key(job_id), wanted.body)
        statement = insert(jobs).values(
            id=job_id,
            org_id=caller.org_id,
            key_id=caller.key_id,
            fingerprint=wanted.fingerprint,
            route=wanted.route,
            model=wanted.model,
            headers=wanted.headers,
            size=len(wanted.body),
            created_at=(moment := self.clock()),
            due_at=moment,
            expires_at=moment + self._life,
        )
        with self.database.write() as connection:
            if earlier := self._admit(connection, caller, wanted):
                return earlier
            if wanted.fingerprint:  # Any that is left has expired.
                connection.execute(delete(jobs).where(jobs.c.fingerprint == wanted.fingerprint))
            return Job(**connection.execute(statement.returning(jobs)).mappings().one())

    def get(self, caller: Caller, job_id: str) -> Job:
        return Job(**self._row(caller, job_id))

    def newest(
        self, caller: Caller, limit: int, state: JobState | None = None, before: str | None = None
    ) -> list[Job]:
        query = select(jobs).where(self._visible(caller)).order_by(jobs.c.id.desc()).limit(limit)
        if state is not None:
            query = query.where(jobs.c.state == state)
        if before is not None:
            query = query.where(jobs.c.id < before)
        with self.database.read() as connection:
            return [Job(**row) for row in connection.execute(query).mappings()]

    def result(self, caller: Caller, job_id: str) -> tuple[Job, Reply]:
        job = Job(**(row := self._row(caller, job_id)))
        if not job.finished:
            message = f"The job is {job.state}, and has no result yet. Ask again later."
            raise ConflictError(message, code="job_not_finished")
        if row.result_status is None:
            raise ConflictError(f"The job has no result. {job.error}", code=f"job_{job.state}")
        body = self.storage.read_bytes(result_key(job_id, row.attempts))
        return job, Reply(row.result_status, row.result_headers, body)

    def cancel(self, caller: Caller, job_id: str) -> Job:
        this = UNFINISHED & self._visible(caller) & (jobs.c.id == self.get(caller, job_id).id)
        ending = self.ending("cancelled", "It was cancelled.")
        with self.database.write() as connection:
            connection.execute(update(jobs).where(this).values(ending))
        return self.get(caller, job_id)

    def ending(self, state: JobState, error: str | None) -> dict[str, Any]:
        """The columns of a job that finishes now."""
        moment = self.clock()
        times = {"finished_at": moment, "expires_at": moment + self._life}
        return {"state": state, "error": error, "owner": None, **times}

    def sweep(self) -> None:
        """Fail what has waited too long, forget what has expired, and remove what no row needs."""
        expired = jobs.c.expires_at <= self.clock()
        ending = self.ending("failed", "It waited too long for its model. Submit it again.")
        with self.database.write() as connection:
            connection.execute(delete(jobs).where(expired, ~UNFINISHED))
            connection.execute(update(jobs).where(expired, jobs.c.state == "queued").values(ending))
        settled = self.clock() - _ORPHAN_AGE
        stored = list(self.storage.store.list("jobs"))
        needed: dict[str, bool] = {}
        with self.database.read() as connection:
            rows = connection.execute(select(jobs.c.id, jobs.c.attempts, UNFINISHED))
            for job_id, attempt, unfinished in rows:
                needed |= {result_key(job_id, attempt): True, body_key(job_id): unfinished}
        for found in stored:
            if not needed.get(found.key, found.stored_at >= settled):
                self.storage.store.delete(found.key)

    def _admit(self, connection: Connection, caller: Caller, wanted: Submission) -> Job | None:
        """The job that this repeats, if any. Refuses one for which there is no room."""
        if wanted.fingerprint:
            same = select(jobs).where(
                self._visible(caller), jobs.c.fingerprint == wanted.fingerprint
            )
            if row := connection.execute(same).mappings().first():
                return Job(**row)
        settings = self.storage.settings
        if len(wanted.body) > (most := settings.max_waiting_job_bytes):
            raise TooLargeError(f"The body is over the limit of {most:,} bytes; send less.")
        totals = select(func.count(), func.sum(jobs.c.size))
        waiting = totals.where(UNFINISHED, jobs.c.org_id == caller.org_id)
        count, nbytes = (int(total or 0) for total in connection.execute(waiting).one())
        if count >= settings.max_waiting_jobs or nbytes + len(wanted.body) > most:
            raise OverloadedError(
                f"Your organisation has {count:,} unfinished jobs of {nbytes:,} bytes, and the "
                f"limits are {settings.max_waiting_jobs:,} and {most:,}. Wait, or cancel some."
            )
        return None

    def _visible(self, caller: Caller) -> ColumnElement[bool]:
        """As with receipts, a key that can only call models sees only its own."""
        kept = (jobs.c.org_id == caller.org_id) & (UNFINISHED | (jobs.c.expires_at > self.clock()))
        return kept if caller.has("deploy") else kept & (jobs.c.key_id == caller.key_id)

    def _row(self, caller: Caller, job_id: str) -> RowMapping:
        query = select(jobs).where(self._visible(caller), jobs.c.id == job_id)
        with self.database.read() as connection:
            row = connection.execute(query).mappings().first()
        if row is None:
            raise NotFoundError(f"No job {job_id!r}, or it has expired; `luminal jobs` lists them.")
        return row
