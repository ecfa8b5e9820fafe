"""Statements that every request waits for, in SQL that both databases take.

SQLAlchemy would spend several times as long on their parameters as SQLite spends running them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table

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
        each = self.each if connection.dialect.name == "sqlite" else self.each.replace("?", "%s")
        found: list[Any] = []
        for first in range(0, len(rows), _MOST_ROWS):
            part = rows[first : first + _MOST_ROWS]
            statement = self.whole.format(self.between.join([each] * len(part)))
            result = connection.exec_driver_sql(statement, tuple(chain.from_iterable(part)))
            if result.returns_rows:
                found += result.all()
        return found


def stamp(moment: datetime) -> str:
    """As `UtcTime` stores it in SQLite. PostgreSQL reads it too."""
    return moment.astimezone(UTC).isoformat(" ", "microseconds").removesuffix("+00:00")
