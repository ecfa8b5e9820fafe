"""What was used, and what it cost."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from luminal.cli import invoices
from luminal.cli.options import Before, Json, Limit, Org, leads_to_subcommand, nanousd
from luminal.cli.output import duration, say, show, show_json, show_table
from luminal.money import dollars

if TYPE_CHECKING:
    from luminal.client.billing import Receipt

app = typer.Typer()
prices = typer.Typer()
app.add_typer(prices, name="prices")
app.add_typer(invoices.app)


class Grouping(StrEnum):
    MODEL = "model"
    KEY = "key"
    DEVICE = "device"
    DAY = "day"


@app.command()
def usage(
    by: Annotated[Grouping, typer.Option(help="What each row is.")] = Grouping.MODEL,
    start: Annotated[datetime | None, typer.Option(metavar="DATE", help="In UTC.")] = None,
    end: Annotated[datetime | None, typer.Option(metavar="DATE", help="Excluded.")] = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """Show the use and the charges of this month, or of a period."""
    from luminal.client import Client

    with Client() as client:
        found = client.usage(start=start, end=end, org=org)
    if as_json:
        show_json(found)
        return
    show(f"{found.org}, from {found.start:%Y-%m-%d %H:%M} up to {found.end:%Y-%m-%d %H:%M} UTC\n")
    lines = [*((group.name, group) for group in found.groups[by.value]), ("total", found)]
    show_table(
        (by.upper(), "REQUESTS", "FAILED", "EXECUTION", "CHARGE"),
        (
            (
                name,
                t.requests,
                t.failed_requests,
                duration(t.execution_ns),
                dollars(t.charge_nanousd),
            )
            for name, t in lines
        ),
    )


@app.command()
def requests(
    request_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="X-Request-Id.")] = None,
    model: Annotated[str | None, typer.Option(help="Only NAME, or NAME@VERSION.")] = None,
    key: Annotated[str | None, typer.Option(metavar="ID", help="Only this key's.")] = None,
    device: Annotated[str | None, typer.Option(help="Only on this type of device.")] = None,
    price_version: Annotated[int | None, typer.Option(help="Only at this price.")] = None,
    invoice: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="Only on this one.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed.")] = False,
    limit: Limit = 20,
    before: Before = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """List the newest requests, or show one's receipt."""
    from luminal.client import Client

    with Client() as client:
        if request_id is not None:
            (show_json if as_json else _show_receipt)(client.receipt(request_id, org=org))
            return
        found = client.requests(
            model=model,
            key=key,
            device=device,
            price_version=price_version,
            invoice=invoice,
            failed=failed or None,
            before=before,
            limit=limit,
            org=org,
        )
    if as_json:
        show_json(found)
        return
    show_table(
        ("ID", "TIME (UTC)", "MODEL", "BATCH", "EXECUTION", "CHARGE", "STATUS"),
        (
            (
                r.id,
                f"{r.created_at:%Y-%m-%d %H:%M:%S}",
                f"{r.model}@{r.version}",
                r.batch_size,
                duration(r.execution_ns),
                dollars(r.charge_nanousd),
                r.error or r.status,
            )
            for r in found
        ),
        empty="No requests.",
    )


@prices.callback(invoke_without_command=True)
def list_prices(context: typer.Context, as_json: Json = False) -> None:
    """Show each device's price, or set one."""
    if leads_to_subcommand(context):
        return
    from luminal.client import Client

    with Client() as client:
        found = client.prices()
    if as_json:
        show_json(found)
        return
    show_table(
        ("DEVICE", "PER SECOND", "PER HOUR", "VERSION"),
        (
            (
                p.device,
                dollars(p.nanousd_per_second),
                dollars(p.nanousd_per_second * 3600),
                p.version,
            )
            for p in found
        ),
    )


@prices.command("set")
def set_price(device: str, usd_per_second: str, as_json: Json = False) -> None:
    """Set a device's price from now on. For the operator."""
    from luminal.client import Client

    amount = nanousd(usd_per_second)
    with Client() as client:
        price = client.set_price(device, amount)
    say(f"A second of {price.device} now costs {dollars(price.nanousd_per_second)}.")
    if as_json:
        show_json(price)


def _show_receipt(r: "Receipt") -> None:
    share = f"{r.work} of {r.batch_work} units of work in {duration(r.batch_execution_ns)}"
    rate = f"{dollars(r.nanousd_per_second)} per second, price version {r.price_version}"
    facts = {
        "Request": f"{r.id} at {r.created_at:%Y-%m-%d %H:%M:%S} UTC",
        "Model": f"{r.model}@{r.version} on {r.device}, artifact {r.artifact[:16]}",
        "Status": f"{r.status}: {r.error}" if r.error else r.status,
        "Tokens": _tokens(r),
        "Queue": f"{duration(r.queue_ns)} (free)",
        "Load": f"{duration(r.load_ns)} (free)",
        "Execution": f"{duration(r.execution_ns)} ({share}, batch of {r.batch_size})",
        "Recomputed": r.waived_ns and f"{duration(r.waived_ns)} (free)",
        "Charge": f"{dollars(r.charge_nanousd)} ({rate})",
        "Waived": r.waived_nanousd and f"{dollars(r.waived_nanousd)} (over a cap)",
        "Invoice": r.invoice,
    }
    show_table((), ((label, fact) for label, fact in facts.items() if fact))


def _tokens(r: "Receipt") -> str | None:
    if r.output_tokens is None:
        return None if r.input_tokens is None else f"{r.input_tokens} in"
    return f"{r.input_tokens} in ({r.cached_tokens} of them cached), {r.output_tokens} out"
