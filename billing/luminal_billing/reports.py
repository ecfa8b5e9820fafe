"""Usage, read from the summaries. Only the ragged edges of a period are read from receipts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, pairwise
from typing import Any, get_args

from sqlalchemy import Connection, Text, bindparam, cast, func, select

from luminal.client.billing import (
    Axis,
    Forecast,
    Grouping,
    Point,
    Series,
    Span,
    Spend,
    Totals,
    Traffic,
    UsageGroup,
)
from luminal_billing import histograms
from luminal_billing.periods import (
    ceiling,
    floor,
    month_name,
    month_of,
    steps,
    tiles,
)
from luminal_billing.scope import FAILED, Scope
from luminal_infra.database import Database
from luminal_infra.errors import BadRequestError
from luminal_infra.schema.ledger import receipts, summaries

MOST_POINTS = 200
_PACE = timedelta(days=7)
_AXES: dict[Axis, str] = {"model": "model", "key": "key_id", "device": "device"}
_TOTALS = tuple(Totals.model_fields)
_TRAFFIC = (*_TOTALS, "cold_starts")
_OF_SUMMARIES = [func.sum(summaries.c[name]) for name in _TOTALS]
_OF_RECEIPTS = (
    func.count().filter(~FAILED),
    func.count().filter(FAILED),
    func.sum(receipts.c.execution_ns),
    func.sum(receipts.c.charge_nanousd),
)


@dataclass(frozen=True)
class Activity:
    requests: int = 0
    failed_requests: int = 0
    execution_ns: int = 0
    queue_ns: int = 0
    batches: int = 0


class Reports:
    def __init__(self, database: Database) -> None:
        self._database = database

    def usage(
        self, scope: Scope, start: datetime, end: datetime
    ) -> tuple[Totals, dict[Grouping, list[UsageGroup]]]:
        """Totals from `start` up to `end`. All groupings see one moment, so they agree."""
        parts: dict[Grouping, dict[str, list[Sequence[int]]]] = {
            axis: defaultdict(list) for axis in get_args(Grouping)
        }
        with self._database.read() as connection:
            for span, first, last in tiles(start, end):
                for row in _by_axes(connection, scope, span, first, last):
                    for axis, name in zip(_AXES, row, strict=False):
                        parts[axis][name].append(row[len(_AXES) :])
            for span, first, last in tiles(start, end, ("day", "hour")):
                for day, *sums in _by_day(connection, scope, span, first, last):
                    parts["day"][day].append(sums)
        groups = {
            axis: [UsageGroup(name=name, **_added(_TOTALS, of[name])) for name in sorted(of)]
            for axis, of in parts.items()
        }
        everything = (sums for of_model in parts["model"].values() for sums in of_model)
        return Totals(**_added(_TOTALS, everything)), groups

    def series(
        self,
        org: str,
        scope: Scope,
        period: tuple[datetime, datetime],
        step: Span | None,
        moment: datetime,
    ) -> Series:
        """Over the whole hours that the period touches."""
        start, end = floor(period[0], "hour"), ceiling(period[1], "hour")
        days = (end - start) / timedelta(days=1)
        step = step or ("hour" if days <= 3 else "day" if days <= 93 else "month")
        starts = list(islice(steps(start, end, step), MOST_POINTS + 1))
        if len(starts) > MOST_POINTS:
            raise BadRequestError(
                f"That is over {MOST_POINTS} {step}s; take a shorter period or a longer step."
            )
        edges = [*(max(first, start) for first in starts), end]
        with self._database.read() as connection:
            columns = list(_columns(connection, scope, edges))
            forecast = _forecast(connection, scope, moment)
        sums = [{name: sum(column[name]) for name in _TRAFFIC} for column in columns]
        counts = [histograms.summed(column["latencies"]) for column in columns]
        points = [
            Point(start=first, latency=histograms.latency(buckets), **figures)
            for first, buckets, figures in zip(starts, counts, sums, strict=True)
        ]
        total = Traffic(
            latency=histograms.latency(sum(counts, histograms.summed([]))),
            **_added(_TRAFFIC, (figures.values() for figures in sums)),
        )
        spend = {axis: _spend(columns, name) for axis, name in _AXES.items()}
        frame: dict[str, Any] = {"org": org, "start": start, "end": end, "step": step}
        return Series(**frame, total=total, points=points, spend=spend, forecast=forecast)

    def activity(self, scope: Scope, moment: datetime) -> dict[tuple[str, int], Activity]:
        """Of a moment's month, by model and version."""
        column = summaries.c
        sums = (*_OF_SUMMARIES[:3], func.sum(column.queue_ns), func.sum(column.nanobatches))
        query = select(column.model, column.version, *sums).group_by(column.model, column.version)
        with self._database.read() as connection:
            rows = connection.execute(query.where(scope.run("month", *month_of(moment)))).all()
        return {
            (model, version): Activity(*map(int, [*figures, (nanobatches + 10**9 - 1) // 10**9]))
            for model, version, *figures, nanobatches in rows
        }


def _columns(
    connection: Connection, scope: Scope, edges: Sequence[datetime]
) -> Iterator[dict[str, Sequence[Any]]]:
    """The summaries from each edge to the next, column by column. Edges are whole hours."""
    names = (*_AXES.values(), "latencies", *_TRAFFIC)
    run = scope.run(bindparam("span"), bindparam("start"), bindparam("end"))
    query = select(*summaries.c[names]).where(run)
    for period in pairwise(edges):
        rows: list[Sequence[Any]] = []
        for span, start, end in tiles(*period):
            rows += connection.execute(query, {"span": span, "start": start, "end": end}).all()
        yield dict(zip(names, _transposed(rows, len(names)), strict=True))


def _by_axes(
    connection: Connection, scope: Scope, span: Span | None, start: datetime, end: datetime
) -> Iterable[Sequence[Any]]:
    axes = [(summaries if span else receipts).c[name] for name in _AXES.values()]
    return _totals(connection, scope, span, start, end, axes)


def _by_day(
    connection: Connection, scope: Scope, span: Span | None, start: datetime, end: datetime
) -> Iterable[Sequence[Any]]:
    if span is None:
        day = cast(func.date(receipts.c.created_at), Text)
        return _totals(connection, scope, span, start, end, [day])
    rows = _totals(connection, scope, span, start, end, [summaries.c.start])
    return [(first.date().isoformat(), *sums) for first, *sums in rows]


def _totals(
    connection: Connection,
    scope: Scope,
    span: Span | None,
    start: datetime,
    end: datetime,
    by: Sequence[Any],
) -> Sequence[Sequence[Any]]:
    """Of one tile of a period."""
    if span is None:
        within = (receipts.c.created_at >= start) & (receipts.c.created_at < end)
        query = select(*by, *_OF_RECEIPTS).where(scope.of(receipts), within)
    else:
        query = select(*by, *_OF_SUMMARIES).where(scope.run(span, start, end))
    return connection.execute(query.group_by(*by)).all()


def _forecast(connection: Connection, scope: Scope, moment: datetime) -> Forecast:
    """The pace is that of the last week, or since the first day of it with use: a day at least."""
    (first, end), week = month_of(moment), floor(moment - _PACE, "day")
    rows = _totals(connection, scope, "day", min(first, week), end, [summaries.c.start])
    charges = {day: int(charge) for day, *_, charge in rows}
    spent = sum(charge for day, charge in charges.items() if day >= first)
    recent = {day: charge for day, charge in charges.items() if day >= week}
    elapsed = max(moment - min(recent, default=moment), timedelta(days=1))
    second = timedelta(seconds=1)
    to_come = sum(recent.values()) * ((end - moment) // second) // (elapsed // second)
    return Forecast(month=month_name(moment), spent_nanousd=spent, forecast_nanousd=spent + to_come)


def _spend(points: Sequence[dict[str, Sequence[Any]]], by: str) -> list[Spend]:
    charges: dict[str, list[int]] = defaultdict(lambda: [0] * len(points))
    for at, columns in enumerate(points):
        for name, charge in zip(columns[by], columns["charge_nanousd"], strict=True):
            charges[name][at] += charge
    spends = (Spend(name=n, charge_nanousd=sum(each), points=each) for n, each in charges.items())
    return sorted(spends, key=lambda spend: (-spend.charge_nanousd, spend.name))


def _added(names: Sequence[str], rows: Iterable[Iterable[int]]) -> dict[str, int]:
    columns = _transposed(rows, len(names))
    return {name: int(sum(column)) for name, column in zip(names, columns, strict=True)}


def _transposed(rows: Iterable[Iterable[Any]], width: int) -> Sequence[Sequence[Any]]:
    return list(zip(*rows, strict=True)) or [()] * width
