"""The ledger: receipts, appended once each and never changed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from operator import itemgetter

from sqlalchemy import Connection, Text, bindparam, func, select, union_all

from luminal.client.billing import Receipt, Span
from luminal_billing import summaries as summing
from luminal_billing.bulk import Bulk, stamp
from luminal_billing.periods import (
    EARLIEST,
    LATEST,
    SPANS,
    ceiling,
    floor,
    following,
    month_name,
    month_named,
)
from luminal_billing.scope import FAILED, Scope
from luminal_infra.database import Database
from luminal_infra.errors import NotFoundError
from luminal_infra.schema.accounts import orgs
from luminal_infra.schema.ledger import receipts, summaries

_FREE_REPEATS = timedelta(hours=24)
_NEWEST_FIRST = (receipts.c.created_at.desc(), receipts.c.id.desc())
_LOCK = (
    select(orgs.c.id)
    .where(orgs.c.id.in_(bindparam("ids")))
    .order_by(orgs.c.id)
    .with_for_update(key_share=True)
)
_LAST_FINAL = Bulk("SELECT max(month) FROM invoices WHERE org_id = ?")
_INSERT = Bulk.insert(receipts, "ON CONFLICT DO NOTHING RETURNING id")
_columns = itemgetter(*receipts.c.keys())
_WITH_ID = select(receipts.c.id).where(receipts.c.id == bindparam("id"))
_SPENT = union_all(
    *(
        select(func.sum(summaries.c.charge_nanousd)).where(
            summaries.c.org_id == bindparam("org_id"),
            summaries.c.key_id
            == func.coalesce(bindparam("key_id", type_=Text), summaries.c.key_id),
            summaries.c.span == span,
            summaries.c.start >= bindparam(start),
            summaries.c.start < bindparam(end),
        )
        for span, start, end in (
            ("day", "since", "first"),
            ("month", "first", "last"),
            ("day", "last", "until"),
        )
    )
)


def attempt_id(request_id: str, attempt: str) -> str:
    """For an unfinished answer to a request that may be repeated. Attempts count up, in hex."""
    return f"{request_id}-{attempt}"


def first_open_month(connection: Connection, org_id: int) -> str:
    """What is dated earlier goes on this month's invoice. Before any is final, all are open."""
    ((last,),) = _LAST_FINAL.run(connection, [[org_id]])
    return _month_after(last) if last else ""


@cache
def _month_after(month: str) -> str:
    return month_name(month_named(month)[1])


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    @staticmethod
    def lock(connection: Connection, org_ids: Iterable[int]) -> None:
        """Until the commit, no one else adds to these organisations' bills or closes them.

        Take it before any other lock on their money, and for all of them at once.
        """
        if connection.dialect.name != "sqlite":  # Which has one writer at a time.
            connection.execute(_LOCK, {"ids": list(org_ids)})

    def append(
        self, connection: Connection, entries: Sequence[tuple[int, Receipt]]
    ) -> list[tuple[int, Receipt]]:
        """In the caller's transaction, so that a charge stands or falls with what it is for.

        Each receipt comes with its organisation. Returns those whose ids were new.
        """
        org_ids = {org_id for org_id, _ in entries}
        self.lock(connection, org_ids)
        opens = {org_id: first_open_month(connection, org_id) for org_id in org_ids}
        placed: dict[str, tuple[int, str, Receipt]] = {}
        for org_id, receipt in entries:
            invoice = max(month_name(receipt.created_at), opens[org_id])
            placed.setdefault(receipt.id, (org_id, invoice, receipt))
        rows = [
            _columns(vars(r) | {"org_id": org_id, "invoice": on, "created_at": stamp(r.created_at)})
            for org_id, on, r in placed.values()
        ]
        inserted = {name for (name,) in _INSERT.run(connection, rows)}
        if new := [entry for name, entry in placed.items() if name in inserted]:
            summing.add(connection, summing.summarise(new))
        return [(org_id, receipt) for org_id, _, receipt in new]

    @staticmethod
    def spent(
        connection: Connection,
        org_id: int,
        key_id: str | None,
        since: datetime | None,
        until: datetime | None = None,
    ) -> int:
        """The charges of an organisation or of one key, between two midnights. None is no limit."""
        since, until = since or EARLIEST, until or LATEST
        assert (since, until) == (floor(since, "day"), floor(until, "day"))
        first = min(ceiling(since, "month"), until)
        last = max(floor(until, "month"), first)
        cuts = {"since": since, "first": first, "last": last, "until": until}
        sums = connection.scalars(_SPENT, {"org_id": org_id, "key_id": key_id, **cuts})
        return sum(int(each or 0) for each in sums)

    def has(self, request_id: str) -> bool:
        with self._database.read() as connection:
            return connection.scalar(_WITH_ID, {"id": request_id}) is not None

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
        with self._database.read() as connection:
            for which in (receipts.c.id == request_id, attempts):
                # The scope is no condition, or a database might search all of its receipts.
                query = select(receipts, scope.of(receipts).label("seen")).where(which)
                for row in connection.execute(query.order_by(receipts.c.id.desc()).limit(1)):
                    if row.seen:
                        return Receipt(**row._mapping)
        raise NotFoundError(f"No request {request_id!r}; `luminal requests` lists them.")

    def receipts(
        self,
        scope: Scope,
        limit: int,
        *,
        failed: bool | None = None,
        start: datetime = EARLIEST,
        end: datetime = LATEST,
        before: str | None = None,
    ) -> list[Receipt]:
        """Newest first, continuing after the receipt `before`.

        The summaries say which hours to search, so that receipts need no index for each filter.
        """
        column = receipts.c
        within = (column.created_at >= bindparam("start")) & (column.created_at < bindparam("end"))
        query = select(receipts).where(scope.of(receipts), within).order_by(*_NEWEST_FIRST)
        query = query.limit(bindparam("most"))
        if failed is not None:
            query = query.where(FAILED if failed else ~FAILED)
        if before is not None:
            last = self.receipt(replace(scope, asked=()), before)
            end = min(end, last.created_at + timedelta.resolution)
            query = query.where((column.created_at < last.created_at) | (column.id < last.id))
        found: list[Receipt] = []
        with self._database.read() as connection:
            periods = (
                [(start, end)]
                if scope.is_whole_org and failed is None
                else _periods_with(connection, scope, failed, start, end, SPANS)
            )
            for first, after in periods:
                page = {"start": first, "end": after, "most": limit - len(found)}
                found += (Receipt(**row) for row in connection.execute(query, page).mappings())
                if len(found) == limit:
                    break
        return found


def _periods_with(
    connection: Connection,
    scope: Scope,
    failed: bool | None,
    start: datetime,
    end: datetime,
    spans: Sequence[Span],
) -> Iterator[tuple[datetime, datetime]]:
    """The parts of a period that hold such receipts, the newest first."""
    if not spans:
        yield start, end
        return
    span, *shorter = spans
    column = summaries.c
    query = select(column.start).distinct().where(scope.run(span, floor(start, span), end))
    if failed is not None:
        query = query.where((column.failed_requests if failed else column.requests) > 0)
    for first in connection.scalars(query.order_by(column.start.desc())).all():
        part = max(first, start), min(following(first, span), end)
        yield from _periods_with(connection, scope, failed, *part, shorter)
