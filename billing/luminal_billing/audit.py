"""Every figure of a bill, worked out again from the receipts and the prices."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, func, select

from luminal.client.invoices import BillingAudit, Invoice, Mismatch
from luminal_billing import summaries as summing
from luminal_billing.adjustments import entered
from luminal_billing.invoices import LINE_SUMS, issued
from luminal_billing.periods import SPANS, month_name, month_named, steps
from luminal_billing.scope import Scope
from luminal_billing.summaries import FIGURES, Cell, Tally
from luminal_infra.database import Database
from luminal_infra.schema.accounts import orgs
from luminal_infra.schema.ledger import prices, receipts, summaries

_MOST_NAMED = 1000
_NO_PRICE = ("that of a listed price", 0)
_BATCH_LIFE = timedelta(days=1)
"""The requests of one batch arrive well within this of each other."""


def audit(
    database: Database, moment: datetime, org_id: int | None = None, month: str | None = None
) -> BillingAudit:
    """Of one organisation or all, and of one month or all. Receipts may arrive meanwhile.

    Each month is read in a transaction of its own, since a long one makes a database's log grow.
    """
    which = select(orgs.c.id, orgs.c.name).order_by(orgs.c.name)
    with database.read() as connection:
        chosen = connection.execute(which.where(orgs.c.id == org_id) if org_id else which).all()
    findings = _Findings()
    for number, name in chosen:
        auditor = _Auditor(number, name, moment, findings)
        with database.read() as connection:
            months = auditor.months(connection, month)
        for each in months:
            with database.read() as connection:
                auditor.check_month(connection, each)
        with database.read() as connection:
            auditor.check_totals(connection, month)
    return BillingAudit(orgs=[name for _, name in chosen], **vars(findings))


@dataclass
class _Findings:
    receipts: int = 0
    invoices: int = 0
    charge_nanousd: int = 0
    mismatch_count: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)


@dataclass
class _Auditor:
    org_id: int
    org: str
    moment: datetime
    findings: _Findings
    _prices: dict[int, tuple[str, int]] = field(default_factory=dict)

    def months(self, connection: Connection, only: str | None) -> list[str]:
        """Those of which any table knows, or those whose usage is on one invoice."""
        invoices = issued(connection, self.org_id, self.moment)
        billed = (line for i in invoices if only in (None, i.month) for line in i.lines)
        months = {line.used_in for line in billed}
        if only is not None:
            return sorted({only, *months})
        for column in (receipts.c.created_at, summaries.c.start):
            mine = column.table.c.org_id == self.org_id
            ends = func.min(column), func.max(column)  # Apart, each is one step in an index.
            first, last = (connection.scalar(select(end).where(mine)) for end in ends)
            if first is not None:
                months.update(map(month_name, steps(first, last + timedelta.resolution, "month")))
        return sorted(months)

    def check_month(self, connection: Connection, month: str) -> None:
        """The receipts dated in it, and all that is made of them."""
        start, end = month_named(month)
        listed = select(prices.c.version, prices.c.device, prices.c.nanousd_per_second)
        self._prices = {
            version: (device, rate) for version, device, rate in connection.execute(listed)
        }
        due = summing.summarise(self._checked_receipts(connection, start, end))
        self._check_batches(connection, start, end)
        for span in SPANS:
            query = select(summaries).where(Scope(self.org_id).run(span, start, end))
            stored = summing.read(connection.execute(query))
            for cell in sorted(stored.keys() | {cell for cell in due if cell.span == span}):
                found, expected = (of.get(cell, Tally()).columns() for of in (stored, due))
                if found != expected:
                    named = (dict(zip(FIGURES, of, strict=True)) for of in (found, expected))
                    self._compare(_describe(cell), *named)
        self._check_lines(issued(connection, self.org_id, self.moment), month, due)

    def check_totals(self, connection: Connection, only: str | None) -> None:
        standing: dict[str, int] = {}
        for entry in entered(connection, self.org_id):
            if (request := entry.request_id) is not None:
                charged = select(receipts.c.charge_nanousd).where(receipts.c.id == request)
                before = standing.get(request, connection.scalar(charged) or 0)
                standing[request] = after = entry.charge_nanousd or 0
                expected = {"amount_nanousd": after - before}
                self._compare(f"correction {entry.id}", vars(entry), expected)
        total = 0
        for invoice in issued(connection, self.org_id, self.moment):
            expected = {
                "usage_nanousd": sum(line.charge_nanousd for line in invoice.lines),
                "adjustments_nanousd": sum(e.amount_nanousd for e in invoice.adjustments),
                "brought_forward_nanousd": min(total, 0),
            }
            total = sum(expected.values())
            cents = Decimal(max(total, 0)).scaleb(-7).to_integral_value(ROUND_HALF_UP)
            expected |= {"total_nanousd": total, "due_cents": int(cents)}
            if only in (None, invoice.month):
                self.findings.invoices += 1
                self._compare(f"invoice {invoice.month}", vars(invoice), expected)

    def _checked_receipts(
        self, connection: Connection, start: datetime, end: datetime
    ) -> Iterator[tuple[int, str, Any]]:
        within = (receipts.c.created_at >= start) & (receipts.c.created_at < end)
        query = select(receipts).where(receipts.c.org_id == self.org_id, within)
        month, names = month_name(start), receipts.c.keys()
        for row in connection.execute(query.execution_options(yield_per=2000)):
            receipt = SimpleNamespace(**dict(zip(names, row, strict=True)))  # Quicker to read.
            device, rate = self._prices.get(receipt.price_version, _NO_PRICE)
            charge = (receipt.execution_ns * rate + 10**9 - 1) // 10**9 - receipt.waived_nanousd
            self.findings.receipts += 1
            self.findings.charge_nanousd += charge
            found = receipt.device, receipt.nanousd_per_second, receipt.charge_nanousd
            if found != (device, rate, charge):
                expected = {"device": device, "nanousd_per_second": rate, "charge_nanousd": charge}
                self._compare(f"receipt {receipt.id}", vars(receipt), expected)
            if fault := _fault_of(receipt, month):
                self._note(f"receipt {receipt.id}", fault)
            yield self.org_id, receipt.invoice, receipt

    def _check_batches(self, connection: Connection, start: datetime, end: datetime) -> None:
        """A batch may lack receipts, of requests that were free, but never be overdrawn."""
        column = receipts.c
        shares, measured = func.sum(column.execution_ns), func.min(column.batch_execution_ns)
        whole, begun = func.count() >= func.max(column.batch_size), func.min(column.created_at)
        query = (
            select(column.batch_id, shares, measured)
            .where(column.org_id == self.org_id, column.batches == 1, column.batch_id.is_not(None))
            .where(column.created_at.between(start - _BATCH_LIFE, end + _BATCH_LIFE))
            .group_by(column.batch_id)
            .having(begun >= start, begun < end, (shares > measured) | whole & (shares < measured))
        )
        for batch, billed, ran in connection.execute(query):
            self._note(f"batch {batch}", f"its shares come to {billed} ns, but it ran for {ran} ns")

    def _check_lines(self, invoices: list[Invoice], month: str, due: Mapping[Cell, Tally]) -> None:
        expected: dict[tuple[str, str, int], Counter[str]] = defaultdict(Counter)
        found: dict[tuple[str, str, int], Counter[str]] = defaultdict(Counter)
        for cell, tally in due.items():
            if cell.span == "month":
                expected[cell.invoice, cell.model, cell.price_version].update(_line_sums(tally))
        for invoice in invoices:
            for line in (line for line in invoice.lines if line.used_in == month):
                which = invoice.month, line.model, line.price_version
                found[which].update(_line_sums(line))
                device, rate = self._prices.get(line.price_version, _NO_PRICE)
                price = {"device": device, "nanousd_per_second": rate}
                self._compare(_describe_line(*which, month), vars(line), price)
        for which in sorted(expected.keys() | found.keys()):
            sums = {name: expected[which][name] for name in LINE_SUMS}
            self._compare(_describe_line(*which, month), found[which], sums)

    def _compare(self, subject: str, found: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        faults = [
            f"{name} differ"
            if isinstance(value, bytes)
            else f"{name} is {found[name]}, and should be {value}"
            for name, value in expected.items()
            if found[name] != value
        ]
        if faults:
            self._note(subject, "; ".join(faults))

    def _note(self, subject: str, fault: str) -> None:
        self.findings.mismatch_count += 1
        if len(self.findings.mismatches) < _MOST_NAMED:
            self.findings.mismatches.append(Mismatch(org=self.org, subject=subject, fault=fault))


def _fault_of(receipt: Any, month: str) -> str | None:
    share, whole = receipt.execution_ns + receipt.waived_ns, receipt.batch_execution_ns
    if share > whole:
        return f"its share of {share} ns is more than the {whole} ns of its batches"
    # Largest remainder moves a share by less than a nanosecond.
    excess = share * receipt.batch_work - whole * receipt.work
    if receipt.batches == 1 and receipt.batch_id and abs(excess) >= receipt.batch_work:
        return f"{share} ns is not {receipt.work} parts in {receipt.batch_work} of {whole} ns"
    if receipt.waived_nanousd < 0:
        return "a negative amount is waived"
    if receipt.invoice < month:
        return f"it is of {month}, but on the earlier invoice {receipt.invoice}"
    return None


def _line_sums(of: object) -> dict[str, int]:
    return {name: getattr(of, name) for name in LINE_SUMS}


def _describe_line(invoice: str, model: str, price_version: int, used_in: str) -> str:
    return f"invoice {invoice}, line of {model} at price {price_version}, used in {used_in}"


def _describe(cell: Cell) -> str:
    subject = f"{cell.model}@{cell.version}, {cell.key_id}, price {cell.price_version}"
    return f"summary of the {cell.span} from {cell.start:%Y-%m-%d %H:%M} ({subject})"
