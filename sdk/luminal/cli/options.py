"""Options that several commands share."""

import math
import re
from decimal import Decimal, DecimalException
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from luminal.ir.dtypes import Array

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class PrecisionChoice(StrEnum):
    EXACT = "exact"
    FAST = "fast"


class CapPeriod(StrEnum):
    DAY = "day"
    MONTH = "month"
    TOTAL = "total"


def nanousd(usd: str) -> int:
    try:
        amount = Decimal(usd.removeprefix("$")).scaleb(9)
        if 0 <= amount < 2**63 and amount == int(amount):
            return int(amount)
    except DecimalException:
        pass
    raise typer.BadParameter(f"{usd!r} is not an amount in dollars with at most nine decimals.")


def seconds(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)(ms|s|m|h)?", text.strip())
    if match is None or not math.isfinite(float(match[1])):
        raise typer.BadParameter(f"{text!r} is not a duration; write 0, 45s, 5m or 1h.")
    return float(match[1]) * _UNITS[match[2] or "s"]


def leads_to_subcommand(context: typer.Context) -> bool:
    """A group's options are those of its listing. A subcommand would silently go without them."""
    if name := context.invoked_subcommand:
        for option in context.command.params:
            if context.params.get(option.name or ""):
                raise typer.BadParameter(f"Put {option.opts[0]} after `{name}`.")
    return bool(name)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="hf:ORG/NAME[@REV], a model folder, or a .lmg, .gguf, .onnx, .pt2 or YOLO file.",
    ),
]
Budget = Annotated[
    str, typer.Option(metavar="TIME", help="How long to search. 0 takes the default schedule.")
]
Precision = Annotated[
    PrecisionChoice, typer.Option(help="fast lets the search try narrower arithmetic.")
]
Weights = Annotated[
    str | None,
    typer.Option(metavar="f32|bf16|f16|q8|q4", help="Convert the weights. [default: as stored]"),
]
Org = Annotated[str | None, typer.Option(help="Another organisation, for the operator.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many of the newest.")]
Before = Annotated[str | None, typer.Option(metavar="ID", help="Go on after this one.")]
Html = Annotated[bool, typer.Option("--html", help="Print a self-contained web page.")]
Page = Annotated[Path | None, typer.Option("--output", "-o", help="Write that page to a file.")]
Samples = Annotated[
    list[Path] | None,
    typer.Option(
        "--sample", metavar="FILE.npz", help="Real inputs that judge --precision fast. Repeatable."
    ),
]


def read_samples(files: list[Path] | None, precision: PrecisionChoice) -> "list[dict[str, Array]]":
    if files and precision is not PrecisionChoice.FAST:
        raise typer.BadParameter("--sample goes with --precision fast.")
    from luminal.client.samples import read_npz

    return [read_npz(file) for file in files or ()]
