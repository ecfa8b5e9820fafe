"""Receipts, usage and prices."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query

from luminal.client.devices import check_offered
from luminal.client.records import NewPrice, Price, Receipt, Usage
from luminal_billing.ledger import month_of
from luminal_gateway.services import TheCaller, TheServices
from luminal_infra.errors import BadRequestError
from luminal_infra.schema import now

router = APIRouter(prefix="/api", tags=["Billing"])


@router.get("/requests")
def list_requests(
    services: TheServices,
    caller: TheCaller,
    model: str | None = None,
    failed: bool | None = None,
    before: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    org: str | None = None,
) -> list[Receipt]:
    """Newest first. For the next page, pass the last id as `before`."""
    scope = caller.scope(services.org_id(caller, org))
    return services.ledger.receipts(scope, limit, model=model, failed=failed, before=before)


@router.get("/requests/{request_id}")
def get_request(
    request_id: str, services: TheServices, caller: TheCaller, org: str | None = None
) -> Receipt:
    return services.ledger.receipt(caller.scope(services.org_id(caller, org)), request_id)


@router.get("/usage")
def get_usage(
    services: TheServices,
    caller: TheCaller,
    start: datetime | None = None,
    end: datetime | None = None,
    org: str | None = None,
) -> Usage:
    """From `start` up to `end`, by default this month. A time with no zone is UTC."""
    first, last = month_of(now())
    start, end = _utc(start or first), _utc(end or last)
    if start > end:
        raise BadRequestError(f"The period starts ({start}) after it ends ({end}); give both ends.")
    totals, groups = services.ledger.usage(caller.scope(services.org_id(caller, org)), start, end)
    return Usage(org=org or caller.org, start=start, end=end, groups=groups, **dict(totals))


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
    return price


def _utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise BadRequestError(f"{moment} is out of range; give a nearer time.") from None
