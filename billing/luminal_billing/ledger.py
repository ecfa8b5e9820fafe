"""The ledger: receipts, appended once each and never changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Text, cast, func, select, tuple_

from luminal.client.records import Grouping, Receipt, Totals, UsageGroup
from luminal_infra.database import Database
from luminal_infra.errors import NotFoundError
from luminal_infra.schema.ledger import receipts

_GROUPINGS: dict[Grouping, ColumnElement[Any]] = {
    "model": receipts.c.model,
    "key": receipts.c.key_id,
    "device": receipts.c.device,
    "day": cast(func.date(receipts.c.created_at), Text),
}
_FREE_REPEATS = timedelta(hours=24)
_FAILED = receipts.c.status == "failed"
_TOTALS = (
    func.count().filter(~_FAILED).label("requests"),
    func.count().filter(_FAILED).label("failed_requests"),
    func.sum(receipts.c.execution_ns).label("execution_ns"),
    func.sum(receipts.c.charge_nanousd).label("charge_nanousd"),
)


@dataclass(frozen=True)
class Scope:
    """The receipts that a reader may see: an organisation's, or one of its keys'."""

    org_id: int
    key_id: str | None = None

    @property
    def condition(self) -> ColumnElement[bool]:
        in_org = receipts.c.org_id == self.org_id
        return in_org if self.key_id is None else in_org & (receipts.c.key_id == self.key_id)


@dataclass(frozen=True)
class Activity:
    requests: int = 0
    failed_requests: int = 0
    execution_ns: int = 0
    batches: int = 0
    queue_ns: int = 0


def month_of(moment: datetime) -> tuple[datetime, datetime]:
    """The start of a moment's month in UTC, and of the next."""
    start = moment.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return start, (start + timedelta(days=31)).replace(day=1)


def attempt_id(request_id: str, attempt: str) -> str:
    """For an unfinished answer to a request that may be repeated. Attempts count up, in hex."""
    return f"{request_id}-{attempt}"


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = database.insert_if_absent(receipts)

    def append(self, entries: Sequence[tuple[int, Receipt]]) -> None:
        """Commit receipts, each with its organisation. An id that is there stays as it is."""
        with self._database.write(serial=False) as connection:
            self.append_within(connection, entries)

    def append_within(self, connection: Connection, entries: Sequence[tuple[int, Receipt]]) -> None:
        """As part of another transaction, so that a charge stands or falls with what it is for."""
        rows = [{"org_id": org_id, **vars(receipt)} for org_id, receipt in entries]
        connection.execute(self._insert, rows)

    def repeatable_id(self, fingerprint: str, moment: datetime) -> str:
        """The same id for all repeats until a day after the one that was charged, then the next.

        They are counted rather than dated, so that no midnight can fall between two repeats.
        """
        stem, column = f"req_{fingerprint[:28]}", receipts.c
        rounds = column.id.between(f"{stem}0000", f"{stem}ffff") & column.id.like(f"{stem}____")
        query = select(column.id, column.created_at).where(rounds).order_by(column.id.desc())
        with self._database.read() as connection:
            last = connection.execute(query.limit(1)).first()
        number = int(last.id[-4:], 16) + (moment - last.created_at >= _FREE_REPEATS) if last else 0
        return f"{stem}{number:04x}"

    def receipt(self, scope: Scope, request_id: str) -> Receipt:
        """The request's own, or failing that its latest attempt's."""
        attempts = receipts.c.id.between(attempt_id(request_id, "0"), attempt_id(request_id, "g"))
        query = select(receipts).where(scope.condition).order_by(receipts.c.id.desc()).limit(1)
        with self._database.read() as connection:
            row = (
                connection.execute(query.where(receipts.c.id == request_id)).mappings().first()
                or connection.execute(query.where(attempts)).mappings().first()
            )
        if row is None:
            raise NotFoundError(f"No request {request_id!r}; `luminal requests` lists them.")
        return Receipt(**row)

    def receipts(
        self,
        scope: Scope,
        limit: int,
        *,
        model: str | None = None,
        failed: bool | None = None,
        before: str | None = None,
    ) -> list[Receipt]:
        """Newest first, continuing after the receipt `before`."""
        order = (receipts.c.created_at, receipts.c.id)
        query = select(receipts).where(scope.condition).limit(limit)
        if model is not None:
            name, _, version = model.partition("@")
            query = query.where(receipts.c.model == name)
            if version:
                query = query.where(cast(receipts.c.version, Text) == version)
        if failed is not None:
            query = query.where(_FAILED if failed else ~_FAILED)
        if before is not None:
            last = self.receipt(scope, before)
            query = query.where(tuple_(*order) < (last.created_at, last.id))
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(*(column.desc() for column in order)))
            return [Receipt(**row) for row in rows.mappings()]

    def usage(
        self, scope: Scope, start: datetime, end: datetime
    ) -> tuple[Totals, dict[Grouping, list[UsageGroup]]]:
        """Totals from `start` up to `end`. One query feeds all groupings, so that they agree."""
        axes = [column.label(name) for name, column in _GROUPINGS.items()]
        period = (receipts.c.created_at >= start) & (receipts.c.created_at < end)
        query = select(*axes, *_TOTALS).where(scope.condition, period).group_by(*axes)
        with self._database.read() as connection:
            cells = connection.execute(query).mappings().all()

        def total(of: Sequence[Any]) -> dict[str, int]:
            return {field: sum(int(cell[field]) for cell in of) for field in Totals.model_fields}

        def groups(axis: Grouping) -> list[UsageGroup]:
            members: dict[str, list[Any]] = {}
            for cell in cells:
                members.setdefault(cell[axis], []).append(cell)
            return [UsageGroup(name=name, **total(members[name])) for name in sorted(members)]

        return Totals(**total(cells)), {axis: groups(axis) for axis in _GROUPINGS}

    def activity(self, scope: Scope, since: datetime) -> dict[tuple[str, int], Activity]:
        """By model and version."""
        column = receipts.c
        counts = (func.count(column.batch_id.distinct()), func.sum(column.queue_ns))
        query = (
            select(column.model, column.version, *_TOTALS[:3], *counts)
            .where(scope.condition, column.created_at >= since)
            .group_by(column.model, column.version)
        )
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        return {(model, version): Activity(*map(int, rest)) for model, version, *rest in rows}
