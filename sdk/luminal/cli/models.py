"""Deploying models, listing them, and explaining how they were compiled."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from luminal import server
from luminal.cli.options import (
    Budget,
    Html,
    Json,
    Page,
    Precision,
    PrecisionChoice,
    Samples,
    Source,
    Weights,
    read_samples,
    seconds,
)
from luminal.cli.output import progress, say, show, show_json, show_page, show_table

if TYPE_CHECKING:
    from luminal.client.records import Explanation

app = typer.Typer()


class Wait(StrEnum):
    OPTIMIZED = "optimized"
    LIVE = "live"
    NONE = "none"


@app.command()
def deploy(
    source: Source,
    name: Annotated[
        str | None, typer.Option(help="What requests call it. [default: its own, or the file's]")
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(
            metavar="cpu|t4|h100|…",
            help="Repeat it, or use commas, to name several in order of preference. "
            "[default: the platform's]",
        ),
    ] = None,
    budget: Budget = "60s",
    precision: Precision = PrecisionChoice.EXACT,
    sample: Samples = None,
    weights: Weights = None,
    max_context: Annotated[
        int | None,
        typer.Option(
            min=2,
            metavar="TOKENS",
            help="A chat model's longest prompt and reply. [default: its own, up to 8192]",
        ),
    ] = None,
    wait: Annotated[
        Wait, typer.Option(help="Return after the search, once it answers, or after the upload.")
    ] = Wait.OPTIMIZED,
    replace: Annotated[
        bool, typer.Option("--replace", help="Allow another task or signature under this name.")
    ] = False,
    promote: Annotated[
        bool, typer.Option(help="Whether it takes the name, or waits for `luminal promote`.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Upload a model, compile it, verify it and go live.

    The same deploy again changes nothing.
    """
    search_seconds, samples = seconds(budget), read_samples(sample, precision)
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
                samples=samples,
                weights=weights,
                max_context=max_context,
                replace=replace,
                promote=promote,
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
        ("NAME", "VERSION", "TRAFFIC", "TASK", "DEVICE", "STATE", "URL"),
        (
            (
                m.name,
                m.version,
                f"{m.percent}%",
                m.graph.task,
                ",".join(b.device for b in m.builds),
                m.state,
                m.url,
            )
            for m in found
        ),
        empty="No models yet. Deploy one: luminal deploy SOURCE",
    )


@app.command()
def explain(
    subject: Annotated[
        str, typer.Argument(metavar="NAME|DIR", help="A model, or a folder from `luminal compile`.")
    ],
    html: Html = False,
    output: Page = None,
    as_json: Json = False,
) -> None:
    """Show what the search chose, and why."""
    found = _explanation(subject)
    if html or output:
        show_page(found.html, output, as_json=as_json)
    elif as_json:
        show_json(found.report)
    else:
        show(found.text)


def _explanation(subject: str) -> "Explanation":
    from luminal.client import Client
    from luminal.client.records import Explanation

    # A model is often named after the folder of its weights, which is no artifact.
    if "/" in subject or (Path(subject) / "artifact.json").exists():
        found, title = server.compiler.explain(subject), Path(subject).resolve().name
        return Explanation(text=found.text(), html=found.html(title), report=found.json())
    with Client() as client:
        return client.explain(subject)
