"""`luminal warm`."""

from typing import Annotated

import typer

from luminal.cli.options import Json
from luminal.cli.output import show, show_json

app = typer.Typer()


@app.command()
def warm(
    name: Annotated[str, typer.Argument(help="A model: NAME[:DEVICE][@VERSION].")],
    minimum: Annotated[
        int | None,
        typer.Option("--min", min=0, metavar="N", help="Keep N copies loaded; 0 ends that."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Load a model before its next request. It is free."""
    from luminal.client import Client

    with Client() as client:
        found = client.warm(name, minimum=minimum)
    if as_json:
        show_json(found)
        return
    executors = f"{found.copies} {found.device} executor{'' if found.copies == 1 else 's'}"
    show(f"{found.name}@{found.version} is loaded on {executors}.")
    if found.minimum:
        show(f"Its minimum of warm copies is {found.minimum}.")
    else:
        show("It has no warm copies, so it may be unloaded while idle; `--min 1` keeps one.")
