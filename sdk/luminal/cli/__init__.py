"""The `luminal` command.

Commands import what they need when they run, so that `--help` and mistakes answer at once.
"""

import sys
from typing import Annotated

import typer

from luminal.cli import (
    accounts,
    billing,
    caps,
    chat,
    graphs,
    jobs,
    models,
    platform,
    releases,
    transcribe,
    warming,
)
from luminal.errors import LuminalError

app = typer.Typer(
    help="Upload a graph; get the fastest kernels and an HTTPS endpoint; pay for execution alone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (
    platform,
    graphs,
    models,
    releases,
    warming,
    chat,
    transcribe,
    jobs,
    billing,
    accounts,
):
    app.add_typer(commands.app)
app.add_typer(caps.app, name="caps")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("luminal-cloud"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="luminal")
    except (LuminalError, OSError) as error:
        from luminal.cli.output import fail

        fail(error, as_json="--json" in sys.argv)
