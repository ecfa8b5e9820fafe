"""The `luminal` command.

Commands import what they need when they run, so that `--help` and mistakes answer at once.
"""

import sys

import typer

from luminal.cli import accounts, billing, graphs, models, platform
from luminal.errors import LuminalError

app = typer.Typer(
    help="Upload a graph; get the fastest kernels and an HTTPS endpoint; pay for execution alone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (platform, graphs, models, billing, accounts):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app(prog_name="luminal")
    except (LuminalError, OSError) as error:
        from luminal.cli.output import fail

        fail(error, as_json="--json" in sys.argv)
