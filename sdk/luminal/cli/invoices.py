"""Invoices, credits, corrections, and the audit of them all."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from luminal.cli.options import Html, Json, Org, nanousd
from luminal.cli.output import duration, say, show, show_json, show_page, show_table
from luminal.money import NANOUSD_PER_CENT, dollars

if TYPE_CHECKING:
    from luminal.client.invoices import Adjustment, Invoice, InvoiceSummary

app = typer.Typer()
billing = typer.Typer(help="Audit the bill; give credits and corrections.", no_args_is_help=True)
app.add_typer(billing, name="billing")

Reason = Annotated[str, typer.Option(help="The customer reads it on the invoice.")]
Once = Annotated[str | None, typer.Option(help="With the same id again, nothing more is entered.")]


@app.command()
def invoices(
    month: Annotated[str | None, typer.Argument(metavar="[YYYY-MM]")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print it for a spreadsheet.")] = False,
    html: Html = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the CSV or the page to a file.")
    ] = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """List the invoices, or show one."""
    if (csv or html or output) and (month is None or csv == html):
        raise typer.BadParameter("To export, give a month and either --csv or --html.")
    from luminal.client import Client

    with Client() as client:
        if month is None:
            (show_json if as_json else _show_list)(client.invoices(org=org))
        elif html:
            show_page(client.export_invoice(month, "html", org=org), output, as_json=as_json)
        elif csv:
            _show_csv(client.export_invoice(month, "csv", org=org), output, as_json=as_json)
        else:
            (show_json if as_json else _show_invoice)(client.invoice(month, org=org))


@billing.command()
def audit(
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="[default: all]")] = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """Work out every charge and total again from the receipts. Exits 1 on a mismatch."""
    from luminal.client import Client

    with Client(timeout=24 * 3600) as client:
        found = client.audit_billing(month=month, org=org)
    if as_json:
        show_json(found)
    else:
        for mismatch in found.mismatches:
            show(f"{mismatch.org}: {mismatch.subject}: {mismatch.fault}")
    say(
        f"Organisations: {len(found.orgs)}. Invoices: {found.invoices}. "
        f"Receipts: {found.receipts:,}, worth {dollars(found.charge_nanousd)}. "
        f"Mismatches: {found.mismatch_count or 'none'}."
    )
    if found.mismatch_count:
        raise typer.Exit(1)


@billing.command()
def credit(
    usd: str,
    reason: Reason,
    take_back: Annotated[bool, typer.Option("--take-back", help="Undo so much credit.")] = False,
    id: Once = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """Take an amount off an organisation's open invoice. For the operator."""
    amount = -nanousd(usd) if take_back else nanousd(usd)
    from luminal.client import Client

    with Client() as client:
        _confirm(client.credit(amount, reason, org=org, id=id), as_json=as_json)


@billing.command()
def correct(
    request_id: Annotated[str, typer.Argument(metavar="REQUEST_ID")],
    usd: Annotated[str, typer.Argument(help="What it should have cost.")],
    reason: Reason,
    id: Once = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """Correct one request's charge, on the open invoice. For the operator."""
    charge = nanousd(usd)
    from luminal.client import Client

    with Client() as client:
        _confirm(client.correct(request_id, charge, reason, org=org, id=id), as_json=as_json)


def _confirm(entry: "Adjustment", *, as_json: bool) -> None:
    amount = dollars(abs(entry.amount_nanousd))
    effect = f"takes {amount} off" if entry.amount_nanousd < 0 else f"adds {amount} to"
    say(f"The {entry.kind} {entry.id} {effect} {entry.org}'s invoice for {entry.invoice}.")
    if as_json:
        show_json(entry)


def _show_list(found: "list[InvoiceSummary]") -> None:
    show_table(
        ("MONTH", "STATUS", "USAGE", "ADJUSTMENTS", "DUE"),
        (
            (
                i.month,
                i.status,
                dollars(i.usage_nanousd),
                dollars(i.adjustments_nanousd + i.brought_forward_nanousd),
                dollars(i.due_cents * NANOUSD_PER_CENT),
            )
            for i in found
        ),
    )


def _show_invoice(invoice: "Invoice") -> None:
    rows: list[tuple[object, ...]] = [
        (
            line.model + f" (used in {line.used_in})" * (line.used_in != invoice.month),
            line.device,
            line.price_version,
            line.requests,
            duration(line.execution_ns),
            dollars(line.charge_nanousd),
        )
        for line in invoice.lines
    ]
    others = [(f"{e.kind}: {e.reason}", e.amount_nanousd) for e in invoice.adjustments]
    if invoice.brought_forward_nanousd:
        others.append(("brought forward", invoice.brought_forward_nanousd))
    others += [("total", invoice.total_nanousd), ("due", invoice.due_cents * NANOUSD_PER_CENT)]
    rows += ((what, "", "", "", "", dollars(amount)) for what, amount in others)
    show(f"{invoice.org}, {invoice.month}, {invoice.status}\n")
    show_table(("MODEL", "DEVICE", "PRICE VERSION", "REQUESTS", "EXECUTION", "AMOUNT"), rows)


def _show_csv(table: str, file: Path | None, *, as_json: bool) -> None:
    if file is not None:
        file.write_bytes(table.encode())
        say(f"Wrote {file}.")
    if as_json:
        show_json({"csv": table} if file is None else {"path": str(file)})
    elif file is None:
        show(table.replace("\r\n", "\n").rstrip("\n"))
