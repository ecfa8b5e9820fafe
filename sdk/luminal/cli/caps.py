"""`luminal caps`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from luminal.cli.options import CapPeriod, Json, Org, leads_to_subcommand, nanousd
from luminal.cli.output import show_json, show_table
from luminal.money import dollars

if TYPE_CHECKING:
    from luminal.client.caps import Cap

app = typer.Typer()


class Setter(StrEnum):
    ADMIN = "admin"
    OPERATOR = "operator"


Key = Annotated[str | None, typer.Option(metavar="ID", help="[default: the whole organisation]")]
Period = Annotated[CapPeriod, typer.Option(help="Days and months are those of UTC.")]
SetBy = Annotated[Setter | None, typer.Option(help="For the operator, to change an admin's cap.")]


@app.callback(invoke_without_command=True)
def list_caps(context: typer.Context, org: Org = None, as_json: Json = False) -> None:
    """Show, set and remove spending caps."""
    if leads_to_subcommand(context):
        return
    from luminal.client import Client

    with Client() as client:
        (show_json if as_json else _show)(client.caps(org=org))


@app.command("set")
def set_cap(
    usd: Annotated[str, typer.Argument(metavar="USD")],
    period: Period = CapPeriod.MONTH,
    key: Key = None,
    set_by: SetBy = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """Limit what the organisation, or one of its keys, may spend."""
    (show_json if as_json else _show)(_change(nanousd(usd), period, key, set_by, org))


@app.command()
def remove(
    period: Period = CapPeriod.MONTH,
    key: Key = None,
    set_by: SetBy = None,
    org: Org = None,
    as_json: Json = False,
) -> None:
    """Remove one cap."""
    (show_json if as_json else _show)(_change(None, period, key, set_by, org))


def _change(
    limit: int | None, period: CapPeriod, key: str | None, set_by: Setter | None, org: str | None
) -> "list[Cap]":
    from luminal.client import Client

    with Client() as client:
        return client.set_cap(
            limit, period.value, key_id=key, set_by=set_by.value if set_by else None, org=org
        )


def _show(caps: "list[Cap]") -> None:
    show_table(
        ("OF", "PERIOD", "LIMIT", "SPENT", "RESETS (UTC)", "SET BY"),
        (
            (
                cap.key_id or "organisation",
                cap.period,
                dollars(cap.limit_nanousd),
                dollars(cap.spent_nanousd),
                f"{cap.resets_at:%Y-%m-%d %H:%M}" if cap.resets_at else "never",
                cap.set_by,
            )
            for cap in caps
        ),
        empty="No caps. Set one with `luminal caps set USD`.",
    )
