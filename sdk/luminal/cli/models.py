"""Deploying models and listing them."""

from enum import StrEnum
from typing import Annotated

import typer

from luminal.cli.options import Budget, Json, Precision, PrecisionChoice, Source, seconds
from luminal.cli.output import progress, say, show_json, show_table

app = typer.Typer()


class Wait(StrEnum):
    OPTIMIZED = "optimized"
    LIVE = "live"
    NONE = "none"


@app.command()
def deploy(
    source: Source,
    name: Annotated[str | None, typer.Option(help="[default: the model's own]")] = None,
    device: Annotated[str | None, typer.Option(help="[default: the platform's]")] = None,
    budget: Budget = "60s",
    precision: Precision = PrecisionChoice.EXACT,
    wait: Annotated[Wait, typer.Option(help="When to return.")] = Wait.OPTIMIZED,
    replace: Annotated[
        bool, typer.Option("--replace", help="Allow another task or signature under this name.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Upload, compile, verify and go live. The same deploy again changes nothing."""
    search_seconds = seconds(budget)
    from luminal.cli.summary import show_deployment
    from luminal.client import Client

    try:
        with Client() as client, progress() as report:
            deployment = client.deploy(
                source,
                name,
                device=device,
                budget=search_seconds,
                precision=precision.value,
                replace=replace,
                wait=wait.value,
                progress=lambda step: report(step.stage, step.fraction, step.detail),
            )
    except KeyboardInterrupt:
        say("Stopped waiting. A deploy that was accepted goes on; see `luminal models`.")
        raise
    (show_json if as_json else show_deployment)(deployment)


@app.command()
def models(as_json: Json = False) -> None:
    """List your organisation's models."""
    from luminal.client import Client

    with Client() as client:
        found = client.models()
    if as_json:
        show_json(found)
        return
    show_table(
        ("NAME", "VERSION", "TASK", "DEVICE", "STATE", "URL"),
        ((m.name, m.version, m.graph.task, m.device, m.state, m.url) for m in found),
        empty="No models yet. Deploy one: luminal deploy SOURCE",
    )
