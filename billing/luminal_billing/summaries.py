"""Receipts summed by hour, day and month, in the transaction that appends them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from luminal.client.billing import Span
from luminal.client.records import Receipt
from luminal_billing.histograms import Histogram
from luminal_billing.periods import floor
from luminal_infra.schema.ledger import summaries


class Cell(NamedTuple):
    """The receipts of one summary."""

    org_id: int
    span: Span
    start: datetime
    model: str
    key_id: str
    version: int
    device: str
    price_version: int
    invoice: str

    def widened(self, span: Span) -> "Cell":
        return self._replace(span=span, start=floor(self.start, span))


@dataclass(slots=True)
class Tally:
    requests: int = 0
    failed_requests: int = 0
    cold_starts: int = 0
    nanobatches: int = 0
    """Each request counts for its part of a batch, so that batches too can be added up."""
    queue_ns: int = 0
    execution_ns: int = 0
    charge_nanousd: int = 0
    waived_nanousd: int = 0
    latencies: Histogram = field(default_factory=Histogram)

    def count(self, receipt: Receipt) -> None:
        if receipt.status == "failed":
            self.failed_requests += 1
        else:
            self.requests += 1
            self.latencies.observe(receipt.queue_ns, receipt.load_ns, receipt.batch_execution_ns)
        if receipt.batch_id is not None:
            self.nanobatches += 10**9 // receipt.batch_size
        self.cold_starts += receipt.load_ns > 0
        self.queue_ns += receipt.queue_ns
        self.execution_ns += receipt.execution_ns
        self.charge_nanousd += receipt.charge_nanousd
        self.waived_nanousd += receipt.waived_nanousd

    def absorb(self, other: "Tally") -> None:
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.latencies.absorb(other.latencies)

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SUMS} | {"latencies": bytes(self.latencies)}


_SUMS = [each.name for each in fields(Tally) if each.type is int]
_subject = attrgetter("model", "key_id", "version", "device", "price_version")

# Built once, since building a statement takes longer than SQLite takes to run it.
_SIFTED = ("org_id", "span", "start", "model", "key_id")
_NEARBY = select(summaries).where(*(summaries.c[name].in_(bindparam(name)) for name in _SIFTED))
_INSERT = insert(summaries)
_UPDATE = update(summaries).where(*(key == bindparam(f"of_{key.name}") for key in summaries.c[:9]))
_WHICH = [f"of_{name}" for name in Cell._fields]


def summarise(entries: Iterable[tuple[int, str, Receipt]]) -> dict[Cell, Tally]:
    """Each receipt comes with its organisation and its invoice."""
    hours: dict[Cell, Tally] = defaultdict(Tally)
    for org_id, invoice, receipt in entries:
        hour = floor(receipt.created_at, "hour")
        hours[Cell._make((org_id, "hour", hour, *_subject(receipt), invoice))].count(receipt)
    days = rolled_up(hours, "day")
    return {**hours, **days, **rolled_up(days, "month")}


def rolled_up(tallies: Mapping[Cell, Tally], span: Span) -> dict[Cell, Tally]:
    wider: dict[Cell, Tally] = defaultdict(Tally)
    for cell, tally in tallies.items():
        wider[cell.widened(span)].absorb(tally)
    return wider


def read(rows: Iterable[Any]) -> dict[Cell, Tally]:
    """From whole rows of the table."""
    cut = len(Cell._fields)
    return {Cell._make(row[:cut]): _tally(*row[cut:]) for row in rows}


def add(connection: Connection, new: Mapping[Cell, Tally]) -> None:
    """The caller holds the lock of each organisation."""
    sieve = {name: list({getattr(cell, name) for cell in new}) for name in _SIFTED}
    stored = read(connection.execute(_NEARBY, sieve))
    changed, first = [], []
    for cell, tally in new.items():
        if old := stored.get(cell):
            old.absorb(tally)
            changed.append(dict(zip(_WHICH, cell, strict=True)) | old.columns())
        else:
            first.append(cell._asdict() | tally.columns())
    for statement, rows in ((_UPDATE, changed), (_INSERT, first)):
        if rows:
            connection.execute(statement, rows)


def _tally(*columns: Any) -> Tally:
    *sums, latencies = columns
    tally = Tally(*sums)
    tally.latencies = Histogram(latencies)
    return tally
