"""Receipts, usage and prices."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from luminal.client.billing import NewPrice, Price, Receipt, Series, Span, Usage
from luminal.client.devices import check_offered
from luminal.client.invoices import MONTH_PATTERN
from luminal_billing.periods import EARLIEST, LATEST, month_of
from luminal_billing.scope import Scope
from luminal_gateway.services import TheCaller, TheServices
from luminal_infra.errors import BadRequestError
from luminal_infra.schema import now

router = APIRouter(prefix="/api", tags=["Billing"])


def _scope(
    services: TheServices,
    caller: TheCaller,
    model: Annotated[str | None, Query(pattern=r"^[^@]*(@[0-9]{1,9})?$")] = None,
    key: Annotated[str | None, Query(description="A key's id.")] = None,
    device: str | None = None,
    org: str | None = None,
) -> Scope:
    name, _, version = (model or "").partition("@")
    return caller.scope(services.org_id(caller, org)).narrowed(
        model=name or None, version=int(version) if version else None, key_id=key, device=device
    )


TheScope = Annotated[Scope, Depends(_scope)]


@router.get("/requests")
def list_requests(
    services: TheServices,
    scope: TheScope,
    price_version: Annotated[int | None, Query(ge=1, lt=2**31)] = None,
    invoice: Annotated[str | None, Query(pattern=MONTH_PATTERN)] = None,
    failed: bool | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> list[Receipt]:
    """Newest first. For the next page, pass the last id as `before`."""
    start, end = _period(start or EARLIEST, end or LATEST)
    scope = scope.narrowed(price_version=price_version, invoice=invoice)
    return services.ledger.receipts(
        scope, limit, failed=failed, start=start, end=end, before=before
    )


@router.get("/requests/{request_id}")
def get_request(
    request_id: str, services: TheServices, caller: TheCaller, org: str | None = None
) -> Receipt:
    return services.ledger.receipt(caller.scope(services.org_id(caller, org)), request_id)


@router.get("/usage")
def get_usage(
    services: TheServices,
    caller: TheCaller,
    scope: TheScope,
    start: datetime | None = None,
    end: datetime | None = None,
    org: str | None = None,
) -> Usage:
    """From `start` up to `end`, by default this month. A time with no zone is UTC."""
    start, end = _period(start, end)
    totals, groups = services.reports.usage(scope, start, end)
    return Usage(org=org or caller.org, start=start, end=end, groups=groups, **dict(totals))


@router.get("/usage/series")
def get_usage_series(
    services: TheServices,
    caller: TheCaller,
    scope: TheScope,
    start: datetime | None = None,
    end: datetime | None = None,
    step: Span | None = None,
    org: str | None = None,
) -> Series:
    """Over the whole hours that the period touches, by default this month, in at most 200 steps."""
    return services.reports.series(org or caller.org, scope, _period(start, end), step, now())


@router.get("/prices")
def list_prices(services: TheServices) -> list[Price]:
    """Of the devices that this platform has."""
    prices = services.prices.current()
    return [prices[device] for device in services.scheduler.cluster.offers]


@router.post("/prices")
async def set_price(wanted: NewPrice, services: TheServices, caller: TheCaller) -> Price:
    caller.require("operator")
    device, cluster = wanted.device, services.scheduler.cluster
    check_offered([device], cluster.offers, cluster.warnings)
    price = await asyncio.to_thread(services.prices.set, device, wanted.nanousd_per_second)
    services.price_of.forget()
    await services.until_all_have_forgotten()
    return price


def _period(start: datetime | None, end: datetime | None) -> tuple[datetime, datetime]:
    first, last = month_of(now())
    start, end = _utc(start or first), _utc(end or last)
    if start > end:
        raise BadRequestError(f"The period starts ({start}) after it ends ({end}); give both ends.")
    return start, end


def _utc(moment: datetime) -> datetime:
    try:
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise BadRequestError(f"{moment} is out of range; give a nearer time.") from None
    return min(max(moment, EARLIEST), LATEST)
