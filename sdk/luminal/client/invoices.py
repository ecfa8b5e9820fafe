"""Invoices, the credits and corrections on them, and their audit."""

import secrets
from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from luminal.client.billing import Totals
from luminal.client.records import NAME_PATTERN, Order, Record
from luminal.client.steps import Call, Steps, fetch, order, segment, send

MONTH_PATTERN = r"^[2-8][0-9]{3}-(0[1-9]|1[0-2])$"
_MOST_NANOUSD = 10**15

Line: TypeAlias = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,500}$")]


class Adjustment(Record):
    """A credit, or a correction of one receipt."""

    id: str
    org: str
    kind: Literal["credit", "correction"]
    amount_nanousd: int = Field(description="What it adds to the bill: a credit is negative.")
    request_id: str | None
    charge_nanousd: int | None = Field(description="What the request costs once it is corrected.")
    reason: str
    invoice: str
    created_at: datetime


class NewAdjustment(Order):
    id: str = Field(pattern=f"^{NAME_PATTERN}$", description="Yours. A repeat changes nothing.")
    org: Line | None = None
    reason: Line


class NewCredit(NewAdjustment):
    nanousd: int = Field(
        ge=-_MOST_NANOUSD, le=_MOST_NANOUSD, description="A negative one takes a credit back."
    )


class NewCorrection(NewAdjustment):
    request_id: Line
    charge_nanousd: int = Field(ge=0, le=_MOST_NANOUSD, description="What it should have cost.")


class InvoiceLine(Totals):
    """The receipts of one model, at one price, in one month."""

    used_in: str = Field(description="A month before the invoice's own means late usage.")
    model: str
    device: str
    price_version: int
    nanousd_per_second: int
    waived_nanousd: int = Field(description="What caps cut off. It is not in the charge.")
    receipts: str = Field(description="The path and query that list exactly these receipts.")


class InvoiceSummary(Record):
    org: str
    month: str = Field(description="Such as 2030-03.")
    start: datetime
    end: datetime = Field(description="Excluded.")
    status: Literal["draft", "final"]
    finalized_at: datetime | None
    usage_nanousd: int
    adjustments_nanousd: int
    brought_forward_nanousd: int = Field(description="The last invoice's total, if negative.")
    total_nanousd: int = Field(description="The sum of the three. If negative, it is carried on.")
    due_cents: int = Field(description="The total, rounded half up, and never under zero.")


class Invoice(InvoiceSummary):
    lines: list[InvoiceLine]
    adjustments: list[Adjustment]


class Mismatch(Record):
    org: str
    subject: str = Field(description="The receipt, batch, summary, correction or invoice.")
    fault: str


class BillingAudit(Record):
    orgs: list[str]
    receipts: int
    invoices: int
    charge_nanousd: int = Field(description="Of those receipts, worked out again.")
    mismatch_count: int
    mismatches: list[Mismatch] = Field(description="The first thousand.")


def invoices(*, org: str | None = None) -> Steps[list[InvoiceSummary]]:
    """Newest first. The present month's is a draft."""
    return fetch(list[InvoiceSummary], "GET", "/api/invoices", org=org)


def invoice(month: str, *, org: str | None = None) -> Steps[Invoice]:
    """That of a month such as "2030-03", with its lines."""
    return fetch(Invoice, "GET", f"/api/invoices/{segment(month)}", org=org)


def export_invoice(
    month: str, format: Literal["csv", "html"], *, org: str | None = None
) -> Steps[str]:
    """For a spreadsheet, or as a page to print."""
    query = {"format": format} | ({} if org is None else {"org": org})
    return (yield from send(Call("GET", f"/api/invoices/{segment(month)}", query))).text


def adjustments(
    *, request_id: str | None = None, org: str | None = None
) -> Steps[list[Adjustment]]:
    """Credits and corrections, oldest first."""
    return fetch(list[Adjustment], "GET", "/api/adjustments", request_id=request_id, org=org)


def credit(
    nanousd: int, reason: str, *, org: str | None = None, id: str | None = None
) -> Steps[Adjustment]:
    """Take an amount off the open invoice, once for each `id`. For the operator."""
    wanted = order(NewCredit, id=id or _new_id(), org=org, reason=reason, nanousd=nanousd)
    return fetch(Adjustment, "POST", "/api/credits", wanted)


def correct(
    request_id: str,
    charge_nanousd: int,
    reason: str,
    *,
    org: str | None = None,
    id: str | None = None,
) -> Steps[Adjustment]:
    """Say what a request should have cost. The difference goes on the open invoice."""
    fields = {"request_id": request_id, "charge_nanousd": charge_nanousd, "reason": reason}
    wanted = order(NewCorrection, id=id or _new_id(), org=org, **fields)
    return fetch(Adjustment, "POST", "/api/corrections", wanted)


def audit_billing(*, month: str | None = None, org: str | None = None) -> Steps[BillingAudit]:
    """Work out every figure again from the receipts. The operator's covers all organisations."""
    return fetch(BillingAudit, "GET", "/api/billing/audit", month=month, org=org)


def _new_id() -> str:
    return f"adj_{secrets.token_hex(8)}"
