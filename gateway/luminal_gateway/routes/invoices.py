"""Invoices, credits, corrections and the billing audit."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import HTMLResponse

from luminal.client.invoices import (
    MONTH_PATTERN,
    Adjustment,
    BillingAudit,
    Invoice,
    InvoiceSummary,
    NewCorrection,
    NewCredit,
)
from luminal_billing.exports import PAGE_POLICY, as_csv, as_page
from luminal_gateway.services import TheCaller, TheServices
from luminal_infra.schema import now

router = APIRouter(prefix="/api", tags=["Billing"])

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@router.get("/invoices")
def list_invoices(
    services: TheServices, caller: TheCaller, org: str | None = None
) -> list[InvoiceSummary]:
    """Newest first. The present month's is a draft."""
    caller.require("admin")
    return [*services.invoices.all(services.org_id(caller, org), now())]


@router.get("/invoices/{month}", response_model=Invoice)
def get_invoice(
    month: Annotated[str, Path(pattern=MONTH_PATTERN, description="Such as 2030-03.")],
    services: TheServices,
    caller: TheCaller,
    format: Literal["json", "csv", "html"] = "json",
    org: str | None = None,
) -> Invoice | Response:
    caller.require("admin")
    invoice = services.invoices.get(services.org_id(caller, org), month, now())
    if format == "html":
        policy = {"Content-Security-Policy": f"{PAGE_POLICY}; frame-ancestors 'none'"}
        return HTMLResponse(as_page(invoice), headers=_PRIVATE | policy)
    if format == "csv":
        name = {"Content-Disposition": f'attachment; filename="invoice-{invoice.month}.csv"'}
        return Response(as_csv(invoice), headers=_PRIVATE | name, media_type="text/csv")
    return invoice


@router.get("/adjustments")
def list_adjustments(
    services: TheServices,
    caller: TheCaller,
    request_id: str | None = None,
    org: str | None = None,
) -> list[Adjustment]:
    """Credits and corrections, oldest first."""
    caller.require("admin")
    return services.adjustments.all(services.org_id(caller, org), request_id)


@router.post("/credits")
def add_credit(
    wanted: NewCredit, services: TheServices, caller: TheCaller, org: str | None = None
) -> Adjustment:
    caller.require("operator")
    return services.adjustments.credit(services.org_id(caller, wanted.org or org), wanted, now())


@router.post("/corrections")
def add_correction(
    wanted: NewCorrection, services: TheServices, caller: TheCaller, org: str | None = None
) -> Adjustment:
    caller.require("operator")
    return services.adjustments.correct(services.org_id(caller, wanted.org or org), wanted, now())


@router.get("/billing/audit")
async def audit_billing(
    services: TheServices,
    caller: TheCaller,
    month: Annotated[str | None, Query(pattern=MONTH_PATTERN)] = None,
    org: str | None = None,
) -> BillingAudit:
    """Work out every figure again from the receipts. The operator's covers all organisations."""
    caller.require("admin")
    everyone = org is None and caller.has("operator")
    org_id = None if everyone else await asyncio.to_thread(services.org_id, caller, org)
    return await services.billing_audits.run(caller.org_id, org_id, month)
