"""Keeps the removal of garbage apart from uploads and compiles, one organisation at a time.

Whoever stores a file skips what the store already has, so that must not vanish before a row
names it. Any number may store at once, and a sweep runs alone. A running compile job is a hold too.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import Connection, Select, delete, insert, select

from luminal_infra.database import Database
from luminal_infra.schema import now
from luminal_infra.schema.files import holds
from luminal_infra.schema.serving import compile_jobs

# These end the hold of a process that died.
SWEEP_TIME = timedelta(seconds=30)
_STORING_TIME = timedelta(minutes=30)
_POLL_SECONDS = 0.1


def being_swept() -> Select[int]:
    """The organisations for which no compile job may start now."""
    return select(holds.c.org_id).where(holds.c.sweep, holds.c.until > now())


@contextmanager
def storing(database: Database, org_id: int) -> Iterator[None]:
    """Waits for a sweep to end, and keeps the next one out."""
    while True:
        with database.write() as connection:
            if not connection.scalar(being_swept().where(holds.c.org_id == org_id)):
                hold = _take(connection, org_id, sweep=False)
                break
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        _release(database, hold)


@contextmanager
def sweeping(database: Database, org_id: int) -> Iterator[bool]:
    """Whether the organisation is left alone from now on, for `SWEEP_TIME` at most."""
    job = compile_jobs.c
    compiling = select(job.id).where(job.org_id == org_id, job.state == "running")
    with database.write() as connection:
        connection.execute(delete(holds).where(holds.c.until <= now()))
        held = select(holds.c.id).where(holds.c.org_id == org_id)
        busy = connection.scalar(held) or connection.scalar(compiling)
        hold = None if busy else _take(connection, org_id, sweep=True)
    try:
        yield hold is not None
    finally:
        if hold is not None:
            _release(database, hold)


def _take(connection: Connection, org_id: int, *, sweep: bool) -> str:
    hold, until = secrets.token_hex(8), now() + (SWEEP_TIME if sweep else _STORING_TIME)
    connection.execute(insert(holds).values(id=hold, org_id=org_id, sweep=sweep, until=until))
    return hold


def _release(database: Database, hold: str) -> None:
    with database.write() as connection:
        connection.execute(delete(holds).where(holds.c.id == hold))
