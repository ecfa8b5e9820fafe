"""Receipts, usage and prices."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import Field

from luminal.client.records import Order, Record
from luminal.client.steps import Steps, fetch, order, segment

Grouping: TypeAlias = Literal["model", "key", "device", "day"]
Span: TypeAlias = Literal["hour", "day", "month"]
Axis: TypeAlias = Literal["model", "key", "device"]


class Price(Record):
    version: int
    device: str
    nanousd_per_second: int
    created_at: datetime


class NewPrice(Order):
    device: str
    nanousd_per_second: int = Field(ge=0, le=10**11)


class Receipt(Record):
    """One request. Where it took several batches, the times and the work are totals."""

    id: str
    key_id: str
    created_at: datetime
    model: str
    version: int
    device: str
    artifact: str
    status: Literal["ok", "cancelled", "failed"]
    error: str | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = Field(default=None, description="Input that was not computed.")
    output_tokens: int | None = None
    queue_ns: int = 0
    load_ns: int = 0
    execution_ns: int = Field(default=0, description="This request's share of its batches' time.")
    waived_ns: int = Field(default=0, description="Computing again after a preemption. Free.")
    work: int = Field(default=0, description="Its tokens if the model takes text, else its rows.")
    batches: int = Field(default=0, description="Each step of a generation is a batch.")
    batch_id: str | None = Field(default=None, description="Its last batch.")
    batch_size: int = Field(default=0, description="The requests in its largest batch.")
    batch_work: int = 0
    batch_execution_ns: int = 0
    price_version: int
    nanousd_per_second: int
    charge_nanousd: int = 0
    waived_nanousd: int = Field(default=0, description="What a cap cut off the price of its time.")
    invoice: str | None = Field(default=None, description="The month of the invoice that it is on.")


class Totals(Record):
    requests: int = Field(description="Those that were answered, wholly or in part.")
    failed_requests: int
    execution_ns: int
    charge_nanousd: int


class UsageGroup(Totals):
    name: str


class Usage(Totals):
    org: str
    start: datetime
    end: datetime = Field(description="Excluded.")
    groups: dict[Grouping, list[UsageGroup]]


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
