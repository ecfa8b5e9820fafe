"""Choosing which version a name reaches, and seeing what happened to it."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from luminal.cli.options import Json, Limit
from luminal.cli.output import say, show, show_json, show_table

if TYPE_CHECKING:
    from luminal.client.records import Deployment
    from luminal.client.releasing import Release

app = typer.Typer()

Model = Annotated[str, typer.Argument(metavar="NAME[@VERSION]")]
_FOLLOW_SECONDS = 1.0


@app.command()
def promote(
    model: Annotated[str, typer.Argument(metavar="NAME@VERSION")],
    percent: Annotated[
        int, typer.Option(min=0, max=100, metavar="N", help="Under 100, a canary. 0 ends one.")
    ] = 100,
    as_json: Json = False,
) -> None:
    """Load a version, and then give it the name's requests."""
    from luminal.client import Client

    with Client() as client:
        _announce(client.promote(model, percent=percent), as_json=as_json)


@app.command()
def rollback(
    model: Model,
    release: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="One that `luminal history` lists.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Go back to the artifact that served before, or end a canary."""
    from luminal.client import Client

    with Client() as client:
        _announce(client.rollback(model, release=release), as_json=as_json)


@app.command()
def history(name: Annotated[str, typer.Argument(metavar="NAME")], as_json: Json = False) -> None:
    """List a model's versions and releases."""
    from luminal.client import Client

    with Client() as client:
        found = client.history(name)
    if as_json:
        show_json(found)
        return
    show_table(
        ("VERSION", "TIME (UTC)", "STATE", "TRAFFIC", "GRAPH", "ARTIFACT"),
        (
            (
                v.version,
                f"{v.created_at:%Y-%m-%d %H:%M:%S}",
                v.state,
                f"{v.percent}%",
                v.graph.id[:16],
                v.artifact and v.artifact[:16],
            )
            for v in found.versions
        ),
    )
    show("")
    show_table(
        ("RELEASE", "TIME (UTC)", "CAUSE", "VERSION", "AS", "ARTIFACT"),
        map(_release_row, found.releases),
        empty="No version has been live yet.",
    )


@app.command()
def logs(
    model: Model,
    limit: Limit = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    as_json: Json = False,
) -> None:
    """Show a model's events and the messages of its compiles. Times are in UTC."""
    if follow and as_json:
        raise typer.BadParameter("--json prints one value, so it cannot --follow.")
    from luminal.client import Client

    with Client() as client:
        events, last = client.logs(model, limit=limit), 0
        if as_json:
            show_json(events)
            return
        while True:
            for event in events:
                version = f"@{event.version}" if event.version else ""
                show(f"{event.created_at:%Y-%m-%d %H:%M:%S}  {version:<4} {event.message}")
                last = event.id
            if not follow:
                return
            time.sleep(_FOLLOW_SECONDS)
            events = client.logs(model, after=last)


@app.command()
def delete(model: Model, as_json: Json = False) -> None:
    """Remove a model with all its versions, or one version. Receipts stay."""
    from luminal.client import Client

    with Client() as client:
        gone = client.delete(model)
    say(f"Deleted {', '.join(f'{gone.name}@{number}' for number in gone.versions)}.")
    if as_json:
        show_json(gone)


def _announce(version: "Deployment", *, as_json: bool) -> None:
    say(
        f"{version.reference} gets {version.percent}% of the requests to {version.name}, "
        f"with artifact {(version.artifact or '')[:16]}."
    )
    if as_json:
        show_json(version)


def _release_row(release: "Release") -> tuple[object, ...]:
    return (
        release.number,
        f"{release.created_at:%Y-%m-%d %H:%M:%S}",
        release.cause,
        release.version,
        f"canary, {release.canary_percent}%" if release.canary_percent else "live",
        " ".join(f"{device}:{artifact[:16]}" for device, artifact in release.artifacts.items()),
    )
