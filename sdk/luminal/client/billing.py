"""Receipts, usage and prices."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import Field

from luminal.client.operations import order, segment
from luminal.client.records import NewPrice, Price, Receipt, Record, Totals, Usage
from luminal.client.steps import Steps, fetch

Span: TypeAlias = Literal["hour", "day", "month"]
Axis: TypeAlias = Literal["model", "key", "device"]


class Percentiles(Record):
    """In nanoseconds, by nearest rank, and each within 5% of the true figure."""

    p50: int
    p95: int
    p99: int


class Latency(Record):
    """Of the requests that did not fail."""

    queue: Percentiles
    load: Percentiles
    execution: Percentiles = Field(description="The whole time of a request's batches.")
    total: Percentiles = Field(description="Of each request's sum of the three.")


class Traffic(Totals):
    cold_starts: int = Field(description="Requests that waited for their model to load.")
    latency: Latency | None = Field(description="Null if no request was answered.")


class Point(Traffic):
    start: datetime


class Spend(Record):
    name: str = Field(description="A model's name, a key's id, or a device.")
    charge_nanousd: int
    points: list[int] = Field(description="The nano-dollars of each point of the series.")


class Forecast(Record):
    """Of the present month, whatever the period of the series."""

    month: str
    spent_nanousd: int
    forecast_nanousd: int = Field(description="At its end, at the pace of the last seven days.")


class Series(Record):
    org: str
    start: datetime
    end: datetime = Field(description="Excluded.")
    step: Span
    total: Traffic
    points: list[Point] = Field(description="One for each step, the empty ones too.")
    spend: dict[Axis, list[Spend]] = Field(description="The largest first.")
    forecast: Forecast


def receipt(request_id: str, *, org: str | None = None) -> Steps[Receipt]:
    return fetch(Receipt, "GET", f"/api/requests/{segment(request_id)}", org=org)


def requests(
    *,
    model: str | None = None,
    key: str | None = None,
    device: str | None = None,
    price_version: int | None = None,
    invoice: str | None = None,
    failed: bool | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    before: str | None = None,
    limit: int = 20,
    org: str | None = None,
) -> Steps[list[Receipt]]:
    """Receipts, newest first. For the next page, pass the last one's id as `before`."""
    which = {"model": model, "key": key, "device": device, "price_version": price_version}
    page = {"invoice": invoice, "failed": failed, "before": before, "limit": limit, "org": org}
    return fetch(list[Receipt], "GET", "/api/requests", None, **which, **page, **_iso(start, end))


def usage(
    *, start: datetime | None = None, end: datetime | None = None, org: str | None = None
) -> Steps[Usage]:
    """Totals from `start` up to `end`, by default of this month. A time with no zone is UTC."""
    return fetch(Usage, "GET", "/api/usage", None, org=org, **_iso(start, end))


def usage_series(
    *,
    start: datetime | None = None,
    end: datetime | None = None,
    step: Span | None = None,
    model: str | None = None,
    key: str | None = None,
    device: str | None = None,
    org: str | None = None,
) -> Steps[Series]:
    """Spend, traffic and latency over time, by default in this month, and the month's forecast."""
    query = {"step": step, "model": model, "key": key, "device": device, "org": org}
    return fetch(Series, "GET", "/api/usage/series", None, **query, **_iso(start, end))


def prices() -> Steps[list[Price]]:
    return fetch(list[Price], "GET", "/api/prices")


def set_price(device: str, nanousd_per_second: int) -> Steps[Price]:
    price = order(NewPrice, device=device, nanousd_per_second=nanousd_per_second)
    return fetch(Price, "POST", "/api/prices", price)


def _iso(start: datetime | None, end: datetime | None) -> dict[str, object]:
    return {"start": start and start.isoformat(), "end": end and end.isoformat()}
