"""An invoice for each month. It is a draft until it is closed, and then it never changes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from sqlalchemy import ColumnElement, Connection, func, insert, select

from luminal.client.invoices import Adjustment, Invoice, InvoiceLine
from luminal.money import NANOUSD_PER_CENT
from luminal_billing.adjustments import entered
from luminal_billing.ledger import Ledger, first_open_month
from luminal_billing.periods import EARLIEST, LATEST, month_name, month_named
from luminal_billing.scope import Scope
from luminal_infra.database import Database
from luminal_infra.errors import NotFoundError
from luminal_infra.schema.accounts import orgs
from luminal_infra.schema.ledger import adjustments, invoices, prices, summaries

LINE_SUMS = ("requests", "failed_requests", "execution_ns", "charge_nanousd", "waived_nanousd")
_GRACE = timedelta(hours=1)
"""For the requests that are running as a month ends."""


class Invoices:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self, org_id: int, moment: datetime) -> list[Invoice]:
        """Newest first. A past month in which nothing happened has none."""
        with self._database.read() as connection:
            return issued(connection, org_id, moment)[::-1]

    def get(self, org_id: int, month: str, moment: datetime) -> Invoice:
        with self._database.read() as connection:
            final = _finals(connection, org_id, invoices.c.month == month)
            for invoice in final or _drafts(connection, org_id, moment):
                if invoice.month == month:
                    return invoice
        raise NotFoundError(f"No invoice for {month}; `luminal invoices` lists them.")

    def close_due(self, moment: datetime | None = None) -> None:
        """Make final the invoices of months that ended an hour ago. Any gateway may call it."""
        with self._database.read() as connection:
            moment = moment or self._database.now(connection)
            due = [
                org_id
                for org_id in connection.scalars(select(orgs.c.id)).all()
                if _due(connection, org_id, moment)
            ]
        for org_id in due:
            with self._database.write(serial=False) as connection:
                Ledger.lock(connection, [org_id])
                for draft in _due(connection, org_id, moment):
                    figures = draft.model_dump(
                        include=set(invoices.c.keys()), exclude={"lines": {"__all__": {"receipts"}}}
                    )
                    final = figures | {"org_id": org_id, "finalized_at": moment}
                    connection.execute(insert(invoices).values(final))


def issued(connection: Connection, org_id: int, moment: datetime) -> list[Invoice]:
    """Oldest first."""
    return _finals(connection, org_id) + _drafts(connection, org_id, moment)


def _finals(connection: Connection, org_id: int, *which: ColumnElement[bool]) -> list[Invoice]:
    query = select(invoices, orgs.c.name.label("org")).join(orgs).where(orgs.c.id == org_id, *which)
    entries = _by_invoice(entered(connection, org_id))
    return [
        _invoice(**row, status="final", adjustments=entries[row["month"]])
        for row in connection.execute(query.order_by(invoices.c.month)).mappings()
    ]


def _due(connection: Connection, org_id: int, moment: datetime) -> list[Invoice]:
    if first_open_month(connection, org_id) >= month_name(moment - _GRACE):
        return []
    return [draft for draft in _drafts(connection, org_id, moment) if draft.end + _GRACE <= moment]


def _drafts(connection: Connection, org_id: int, moment: datetime) -> list[Invoice]:
    org = connection.execute(select(orgs.c.name).where(orgs.c.id == org_id)).scalar_one()
    first = first_open_month(connection, org_id)
    lines = _open_lines(connection, org_id, first)
    entries = _by_invoice(entered(connection, org_id, adjustments.c.invoice >= first))
    last = select(invoices.c.total_nanousd).where(invoices.c.org_id == org_id)
    total = connection.scalar(last.order_by(invoices.c.month.desc()).limit(1)) or 0
    drafts = []
    for month in sorted({*lines, *entries, max(month_name(moment), first)}):
        parts = {
            "usage_nanousd": sum(line["charge_nanousd"] for line in lines[month]),
            "adjustments_nanousd": sum(entry.amount_nanousd for entry in entries[month]),
            "brought_forward_nanousd": min(total, 0),
        }
        total = sum(parts.values())
        cents = (max(total, 0) + NANOUSD_PER_CENT // 2) // NANOUSD_PER_CENT
        state = {"status": "draft", "finalized_at": None, "adjustments": entries[month]}
        sums = parts | {"total_nanousd": total, "due_cents": cents}
        drafts.append(_invoice(month, lines[month], org, **state, **sums))
    return drafts


def _open_lines(connection: Connection, org_id: int, first: str) -> dict[str, list[dict[str, Any]]]:
    """By invoice, from the month `first` on."""
    column = summaries.c
    what = (column.model, column.device, column.price_version, prices.c.nanousd_per_second)
    query = (
        select(column.invoice, column.start, *what)
        .add_columns(*(func.sum(column[name]).label(name) for name in LINE_SUMS))
        .join(prices, prices.c.version == column.price_version)
        .where(Scope(org_id).run("month", EARLIEST, LATEST), column.invoice >= first)
        .group_by(column.invoice, column.start, *what)
        .order_by(column.start, *what)
    )
    lines = defaultdict(list)
    for row in connection.execute(query).mappings():
        sums = {name: int(row[name]) for name in LINE_SUMS}
        lines[row["invoice"]].append({**row, **sums, "used_in": month_name(row["start"])})
    return lines


def _by_invoice(entries: Sequence[Adjustment]) -> dict[str, list[Adjustment]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.invoice].append(entry)
    return groups


def _invoice(month: str, lines: Sequence[Mapping[str, Any]], org: str, **rest: Any) -> Invoice:
    start, end = month_named(month)
    linked = [InvoiceLine(**line, receipts=_receipts_path(org, month, line)) for line in lines]
    return Invoice(month=month, start=start, end=end, lines=linked, org=org, **rest)


def _receipts_path(org: str, month: str, line: Mapping[str, Any]) -> str:
    start, end = (moment.date() for moment in month_named(line["used_in"]))
    which = {"invoice": month, "model": line["model"], "price_version": line["price_version"]}
    return f"/api/requests?{urlencode(which | {'start': start, 'end': end, 'org': org})}"
