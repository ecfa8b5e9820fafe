"""Which receipts a question is about."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeAlias

from sqlalchemy import BindParameter, ColumnElement, Table, and_

from luminal.client.billing import Span
from luminal_infra.schema.ledger import receipts, summaries

FAILED = receipts.c.status == "failed"
_Later: TypeAlias = BindParameter[Any]


@dataclass(frozen=True)
class Scope:
    """What a reader may see, an organisation's or one of its keys', and what they ask of that."""

    org_id: int
    key_id: str | None = None
    asked: tuple[tuple[str, object], ...] = ()

    def narrowed(self, **columns: object) -> "Scope":
        """To those with these values. None stands for any."""
        given = ((name, value) for name, value in columns.items() if value is not None)
        return replace(self, asked=(*self.asked, *given))

    @property
    def is_whole_org(self) -> bool:
        return self.key_id is None and not self.asked

    def of(self, table: Table) -> ColumnElement[bool]:
        """For receipts or summaries, which name these columns alike."""
        equal = self.narrowed(org_id=self.org_id, key_id=self.key_id).asked
        return and_(*(table.c[name] == value for name, value in equal))

    def run(
        self, span: Span | _Later, start: datetime | _Later, end: datetime | _Later
    ) -> ColumnElement[bool]:
        """Its summaries of this span that start in a period."""
        column = summaries.c
        return (
            self.of(summaries)
            & (column.span == span)
            & (column.start >= start)
            & (column.start < end)
        )
