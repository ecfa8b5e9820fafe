"""Opening the database, and bringing its schema up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Insert, Table, create_engine, event
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DatabaseError

from luminal_infra.errors import StartupError

_SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",  # With WAL, a commit survives the death of any process.
    "foreign_keys = ON",
    "recursive_triggers = ON",  # Or REPLACE would delete rows behind the ledger's triggers.
)


class Database:
    """Blocking, and safe to use from any thread."""

    def __init__(self, url: str) -> None:
        self._sqlite = url.startswith("sqlite")
        self._engine = create_engine(url, connect_args={"timeout": 30} if self._sqlite else {})
        if self._sqlite:
            event.listen(self._engine, "connect", _configure_sqlite)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction. SQLite's takes the write lock first, so what it reads stays true."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def insert_if_absent(self, table: Table) -> Insert:
        insert = sqlite.insert if self._sqlite else postgresql.insert
        return insert(table).on_conflict_do_nothing()

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "luminal_infra:migrations")
        where = Path(self._engine.url.database or "")
        try:
            with self.write() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise StartupError(
                f"The database {where} was written by a newer Luminal ({error}). Upgrade this one."
            ) from None
        except DatabaseError as error:
            raise StartupError(
                f"Cannot open the database {where}: {error.orig}. Restore it from a backup."
            ) from None

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self._sqlite:
                connection.exec_driver_sql(sqlite_begin)
            yield connection


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # The driver would begin too late: at the first write.
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
