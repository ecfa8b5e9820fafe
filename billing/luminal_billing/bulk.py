"""Statements that every request waits for, in SQL that both databases take.

SQLAlchemy would spend several times as long on their parameters as SQLite spends running them.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table
from sqlalchemy.exc import DBAPIError

_MOST_ROWS = 200
"""SQLite joins at most 500 queries."""


@dataclass(frozen=True)
class Bulk:
    """A statement that has `each` once for each row of parameters, in place of its `{}`."""

    each: str
    whole: str = "{}"
    between: str = " UNION ALL "

    @classmethod
    def insert(cls, table: Table, ending: str) -> "Bulk":
        names, marks = ", ".join(table.c.keys()), ", ".join("?" * len(table.c))
        return cls(f"({marks})", f"INSERT INTO {table} ({names}) VALUES {{}} {ending}", ", ")

    def run(self, connection: Connection, rows: Sequence[Iterable[object]]) -> list[Any]:
        execute = _on_sqlite if connection.dialect.name == "sqlite" else _on_postgres
        found: list[Any] = []
        for first in range(0, len(rows), _MOST_ROWS):
            part = rows[first : first + _MOST_ROWS]
            statement = self.whole.format(self.between.join([self.each] * len(part)))
            found += execute(connection, statement, tuple(chain.from_iterable(part)))
        return found


def _on_sqlite(connection: Connection, statement: str, values: tuple[object, ...]) -> Sequence[Any]:
    cursor = connection.connection.cursor()
    try:
        cursor.execute(statement, values)
        return cursor.fetchall()
    except sqlite3.Error as error:
        raise DBAPIError.instance(statement, None, error, sqlite3.Error) from error


def _on_postgres(
    connection: Connection, statement: str, values: tuple[object, ...]
) -> Sequence[Any]:
    """Through SQLAlchemy, which notices a lost connection."""
    result = connection.exec_driver_sql(statement.replace("?", "%s"), values)
    return result.all() if result.returns_rows else []


def stamp(moment: datetime) -> str:
    """As `UtcTime` stores it in SQLite. PostgreSQL reads it too."""
    return moment.astimezone(UTC).isoformat(" ", "microseconds").removesuffix("+00:00")
