"""Opening the database, SQLite or PostgreSQL, and bringing its schema up to date."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine, Insert, Table, create_engine, event, exc, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import make_url

from luminal.extras import install_command
from luminal_infra import schema
from luminal_infra.errors import DiskFullError, StartupError, UnavailableError

T = TypeVar("T")

_SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",  # With WAL, a commit survives the death of any process.
    "foreign_keys = ON",
    "recursive_triggers = ON",  # Or REPLACE would delete rows behind the ledger's triggers.
)
# A server that vanishes must fail our calls, not hang them. The URL may override each of these.
_POSTGRES_OPTIONS = {
    "application_name": "luminal",
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}
# A gateway that freezes or is cut off in a transaction must not keep its locks. Those of a
# heartbeat or a receipt go soonest, since the others' heartbeats and receipts wait for them.
_POSTGRES_BRIEF = "SET idle_in_transaction_session_timeout = '5s'"
_POSTGRES_PATIENT = "SET LOCAL idle_in_transaction_session_timeout = '30s'"
_POSTGRES_WRITE_LOCK = f"{_POSTGRES_PATIENT}; SELECT pg_advisory_xact_lock(hashtext('luminal'))"
_POSTGRES_SNAPSHOT = f"{_POSTGRES_PATIENT}; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
_RETRY_SECONDS = 0.5
_WARN_EVERY_SECONDS = 60
_MOST_AT_ONCE = 101
_log = logging.getLogger(__name__)


class DatabaseUnavailableError(UnavailableError, exc.SQLAlchemyError):
    def __init__(self) -> None:
        super().__init__("The platform cannot reach its database. Retry.")

    __str__ = UnavailableError.__str__


class Database:
    """Blocking, and safe to use from any thread."""

    def __init__(self, url: str) -> None:
        self._sqlite = url.startswith("sqlite")
        self._engine = _open_sqlite(url) if self._sqlite else _open_postgres(url)
        self._failed_at: float | None = None
        self._warned_at = -float("inf")
        # Writers wait here, or they would hold every connection while they wait for PostgreSQL.
        self._queue = nullcontext() if self._sqlite else threading.Lock()
        self._impatient: Connection | None = None
        self._at_once = 0

    @property
    def reachable(self) -> bool:
        """As of its last use."""
        return self._failed_at is None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction that sees one moment."""
        with self._transaction("BEGIN" if self._sqlite else _POSTGRES_SNAPSHOT) as connection:
            yield connection

    @contextmanager
    def write(self, *, serial: bool = True) -> Iterator[Connection]:
        """A transaction. Serial ones run one at a time on all gateways: what one reads stays true.

        One that is not serial waits for no other on PostgreSQL. It suits statements that are right
        whatever happens meanwhile, on rows from which no serial one draws conclusions.
        """
        begin = "BEGIN IMMEDIATE" if self._sqlite else _POSTGRES_WRITE_LOCK if serial else None
        with self._queue if serial else nullcontext(), self._transaction(begin) as connection:
            yield connection

    def write_at_once(self, work: Callable[[Connection], T]) -> T | None:
        """For the event loop alone, since a small SQLite commit takes less than a thread's hop.

        None, with nothing done, if it would have to wait: for a server, for another writer, or for
        a checkpoint. Checkpoints fall to `write`, so now and then it leaves a transaction to that.
        So it does with one that cannot commit, for `write` to report.
        """
        self._at_once += 1
        if not self._sqlite or self._at_once % _MOST_AT_ONCE == 0:
            return None
        connection = self._impatient = self._impatient or _impatient(self._engine)
        driver: Any = connection.connection.dbapi_connection
        try:
            driver.execute("BEGIN IMMEDIATE")
            with driver:  # It commits or rolls back, in a fraction of SQLAlchemy's time.
                return work(connection)
        except sqlite3.Error:
            return None

    def now(self, connection: Connection) -> datetime:
        """The one clock that all gateways share."""
        if self._sqlite:
            return schema.now()
        moment: datetime = connection.execute(select(func.clock_timestamp())).scalar_one()
        return moment

    def insert_if_absent(self, table: Table) -> Insert:
        insert = sqlite.insert if self._sqlite else postgresql.insert
        return insert(table).on_conflict_do_nothing()

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "luminal_infra:migrations")
        url = self._engine.url
        where = url.database if self._sqlite else f"{url.database} at {url.host or 'its socket'}"
        try:
            with self.write() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise StartupError(
                f"The database {where} was written by a newer Luminal ({error}). Upgrade this one."
            ) from None
        except (exc.DatabaseError, DatabaseUnavailableError) as error:
            fix = "Restore it from a backup" if self._sqlite else "Check LUMINAL_DATABASE_URL"
            raise StartupError(
                f"Cannot open the database {where}: {_cause(error.__cause__ or error)}. {fix}."
            ) from None

    def close(self) -> None:
        if self._impatient:
            self._impatient.close()
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str | None) -> Iterator[Connection]:
        if self._failed_at is not None:  # One caller at a time waits to see whether it is back.
            if time.monotonic() - self._failed_at < _RETRY_SECONDS:
                raise DatabaseUnavailableError
            self._failed_at = time.monotonic()
        try:
            with self._engine.begin() as connection:
                if begin:
                    connection.exec_driver_sql(begin)
                if self._failed_at is not None:
                    self._failed_at = None
                    _log.info("The database is back")
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if _is_full(error):  # It can still be read, so this is no outage.
                self._warn_of_full_disk()
                raise DatabaseUnavailableError from DiskFullError()
            if self._sqlite or not _is_outage(error):
                raise
            if self._failed_at is None:
                _log.warning("The database is unavailable: %s", _cause(error))
            self._failed_at = time.monotonic()
            raise DatabaseUnavailableError from error

    def _warn_of_full_disk(self) -> None:
        if time.monotonic() - self._warned_at > _WARN_EVERY_SECONDS:
            self._warned_at = time.monotonic()
            _log.warning("The database's disk is full")


def _is_full(error: exc.DBAPIError | exc.TimeoutError) -> bool:
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlite_errorname", None) in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def _is_outage(error: exc.DBAPIError | exc.TimeoutError) -> bool:
    if isinstance(error, exc.TimeoutError) or error.connection_invalidated:
        return True
    # Failures to connect have no code. The classes: connection, resources, shutdown, input/output.
    state = getattr(error.orig, "sqlstate", None) or "08"
    return isinstance(error, exc.OperationalError) and state[:2] in ("08", "53", "57", "58")


def _cause(error: BaseException) -> str:
    """The driver's own first line, which has neither the statement nor the password."""
    return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")


def _open_sqlite(url: str) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 30})
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # The driver would begin too late: at the first write.
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _impatient(engine: Engine) -> Connection:
    connection = engine.connect()
    connection.detach()
    for pragma in ("busy_timeout = 0", "wal_autocheckpoint = 0"):
        connection.connection.cursor().execute(f"PRAGMA {pragma}")
    return connection


def _open_postgres(text: str) -> Engine:
    try:
        url = make_url(text).set(drivername="postgresql+psycopg")
        if "@" in (url.host or ""):
            raise ValueError
    except (exc.ArgumentError, ValueError):  # Their messages may hold the password.
        raise StartupError(
            "The database's URL is not postgresql://USER:PASSWORD@HOST:PORT/NAME. "
            "Percent-encode any @, : or / in the password."
        ) from None
    try:
        engine = create_engine(
            url.set(query=_POSTGRES_OPTIONS | dict(url.query)),
            pool_size=8,
            max_overflow=8,
            pool_timeout=5,
            hide_parameters=True,
        )
    except ImportError:
        raise StartupError(
            f"PostgreSQL needs its driver. Run: {install_command('postgres')}"
        ) from None
    event.listen(engine, "connect", _configure_postgres)
    return engine


def _configure_postgres(connection: Any, _: object) -> None:
    connection.execute(_POSTGRES_BRIEF)
    connection.commit()
