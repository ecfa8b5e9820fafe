"""Receipts summed by hour, day and month, in the transaction that appends them."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection

from luminal.client.billing import Receipt, Span
from luminal_billing.bulk import Bulk, stamp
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
        return Cell(self.org_id, span, _floor(self.start, span), *self[3:])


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

    def added_to(self, columns: Sequence[Any]) -> tuple[Any, ...]:
        latencies = Histogram(columns[-1])
        latencies.absorb(self.latencies)
        return *map(operator.add, _sums(self), columns), bytes(latencies)

    def columns(self) -> tuple[Any, ...]:
        return *_sums(self), bytes(self.latencies)

    @classmethod
    def of(cls, columns: Sequence[Any]) -> "Tally":
        values: list[Any] = [*columns[:-1], Histogram(columns[-1])]
        return cls(*values)


FIGURES = [each.name for each in fields(Tally)]
assert summaries.c.keys() == [*Cell._fields, *FIGURES]

_floor, _stamp = lru_cache(floor), lru_cache(stamp)
_sums = operator.attrgetter(*FIGURES[:-1])
_subject = operator.attrgetter("model", "key_id", "version", "device", "price_version")
_READ = Bulk(
    f"SELECT CAST(? AS INTEGER), {', '.join(FIGURES)} FROM summaries "
    f"WHERE {' AND '.join(f'{name} = ?' for name in Cell._fields)}"
)
_WRITE = Bulk.insert(
    summaries,
    f"ON CONFLICT ({', '.join(Cell._fields)}) "
    f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in FIGURES)}",
)


def summarise(entries: Iterable[tuple[int, str, Receipt]]) -> dict[Cell, Tally]:
    """Each receipt comes with its organisation and its invoice."""
    hours: dict[Cell, Tally] = defaultdict(Tally)
    for org_id, invoice, receipt in entries:
        hour = floor(receipt.created_at, "hour")
        hours[Cell._make((org_id, "hour", hour, *_subject(receipt), invoice))].count(receipt)
    days = rolled_up(hours, "day")
    return {**hours, **days, **rolled_up(days, "month")}


def rolled_up(tallies: Mapping[Cell, Tally], span: Span) -> dict[Cell, Tally]:
    """A cell with a single part has that part's own tally, and not a copy."""
    wider: dict[Cell, Tally] = {}
    for cell, tally in tallies.items():
        if (earlier := wider.setdefault(whole := cell.widened(span), tally)) is not tally:
            wider[whole] = Tally.of(tally.added_to(earlier.columns()))
    return wider


def read(rows: Iterable[Any]) -> dict[Cell, Tally]:
    """From whole rows of the table."""
    cut = len(Cell._fields)
    return {Cell._make(row[:cut]): Tally.of(row[cut:]) for row in rows}


def add(connection: Connection, new: Mapping[Cell, Tally]) -> None:
    """The caller holds the lock of each organisation."""
    cells = [(org_id, span, _stamp(start), *rest) for org_id, span, start, *rest in new]
    found = _READ.run(connection, [(at, *cell) for at, cell in enumerate(cells)])
    stored = {row[0]: row[1:] for row in found}
    rows = [
        cells[at] + (tally.added_to(stored[at]) if at in stored else tally.columns())
        for at, tally in enumerate(new.values())
    ]
    _WRITE.run(connection, rows)
