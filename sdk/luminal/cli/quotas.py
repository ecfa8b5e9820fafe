"""`luminal orgs quota`."""

import re
from typing import Annotated

import typer

from luminal.cli.options import Json, seconds
from luminal.cli.output import show_json, show_table

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def quota(
    org: Annotated[str | None, typer.Argument(metavar="[ORG]", help="[default: yours]")] = None,
    warm_copies: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Of all its models together.")
    ] = None,
    stored_bytes: Annotated[str | None, typer.Option(metavar="SIZE", help="Such as 50GB.")] = None,
    search_time: Annotated[
        str | None, typer.Option(metavar="TIME", help="For each month, such as 10h.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show an organisation's quotas and their use. The operator may change them."""
    nbytes = None if stored_bytes is None else size(stored_bytes)
    search_seconds = None if search_time is None else seconds(search_time)
    from luminal.client import Client

    with Client() as client:
        if (warm_copies, nbytes, search_seconds) == (None, None, None):
            found = client.quota(org=org)
        else:
            found = client.set_quota(
                org, warm_copies=warm_copies, stored_bytes=nbytes, search_seconds=search_seconds
            )
    if as_json:
        show_json(found)
        return
    both = (found.used, found.limits)
    show_table(
        (found.org, "USED", "LIMIT"),
        [
            ("Warm copies", *(amounts.warm_copies for amounts in both)),
            ("Stored bytes", *(f"{amounts.stored_bytes:,}" for amounts in both)),
            ("Search this month", *(f"{amounts.search_seconds:,.0f} s" for amounts in both)),
        ],
    )


def size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?([kmgt]?)b?", text.strip().lower())):
        raise typer.BadParameter(f"{text!r} is not a size; write 0, 500MB, 50GB or 2TB.")
    return round(float(match[1]) * _UNITS[match[2]])
