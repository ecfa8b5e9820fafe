"""Commands that need no platform."""

import re
from pathlib import Path
from typing import Annotated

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
from luminal.cli.output import progress, show, show_json, show_page, show_table
from luminal.errors import InputError

app = typer.Typer()

_GRAPH = Path("graph.lmg")


@app.command()
def export(
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = _GRAPH,
    weights: Weights = None,
    as_json: Json = False,
) -> None:
    """Write a model's graph, weights and tokenizer to a .lmg file."""
    from luminal import lmg
    from luminal.ir.signature import describe
    from luminal.sources import load_bundle

    with progress() as report:
        report("export", 0, source)
        bundle = load_bundle(source, weights, scratch=output.parent)
        lmg.write(bundle, output)
    size, task = output.stat().st_size, bundle.task.kind
    if as_json:
        found = {"path": str(output), "size": size, "name": bundle.name, "task": task}
        show_json(found | {"signature": describe(bundle.main)})
    else:
        show(f"Wrote {output}: {task} model, {size / 1e6:.1f} MB.")


@app.command()
def inspect(
    source: Source,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="A dynamic size to count at. Repeatable."),
    ] = None,
    html: Html = False,
    output: Page = None,
    as_json: Json = False,
) -> None:
    """Show a graph's signature, size and cost, or draw it."""
    sizes = dict(map(_size, size or ()))
    from luminal import inspection
    from luminal.sources import load_bundle

    bundle = load_bundle(source)
    if html or output:
        show_page(inspection.html(bundle, sizes), output, as_json=as_json)
    elif as_json:
        show_json(inspection.inspect(bundle, sizes))
    else:
        rows = inspection.inspect(bundle, sizes).rows()
        show(f"{bundle.name or source}\n")
        show_table((), ((f"  {label}", value) for label, value in rows))


@app.command("compile")
def compile_locally(
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="A new or empty folder.")],
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", help="cpu, which is the default, or a type of GPU such as h100."),
    ] = None,
    budget: Budget = "60s",
    precision: Precision = PrecisionChoice.EXACT,
    sample: Samples = None,
    as_json: Json = False,
) -> None:
    """Compile a graph on this machine, with no platform."""
    from luminal.client.devices import device_names
    from luminal.sources import load_bundle

    device, *others = device_names(devices) or ["cpu"]
    if others:
        raise typer.BadParameter("An artifact is for one device; compile once for each.")
    samples = read_samples(sample, precision)
    options = server.compiler.Options(device, seconds(budget), precision.value, samples=samples)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is not an empty folder; choose another, or remove it.")
    with progress() as report, server.device_errors():
        artifact = server.compiler.compile_bundle(
            load_bundle(source),
            output,
            options,
            progress=lambda step: report(step.stage, step.fraction, step.detail),
        )
    measured = "trials" not in artifact.manifest
    if as_json:
        found = {"path": str(output), "artifact": artifact.id, "device": device}
        show_json(found | {"size": artifact.nbytes, "measured": measured})
    else:
        show(f"Wrote the artifact {artifact.id} to {output} ({artifact.nbytes / 1e6:.1f} MB).")
        if not measured:
            show(
                f"Not measured: this machine has no {device}, so a cost model chose the schedules."
            )
        if artifact.manifest.get("trials"):
            show("It is verified on that GPU before it first serves.")
        elif not measured:
            show("It cannot be verified: the graph refused every made-up input.")


def _size(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)=([0-9]{1,18})", text)):
        raise typer.BadParameter(f"{text!r} is not a size; write it as batch=8.")
    return match[1], int(match[2])
