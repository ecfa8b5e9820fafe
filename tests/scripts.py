"""The examples that need no platform, in this process: they import their libraries only once."""

import importlib
import sys
from pathlib import Path
from unittest.mock import patch

import typer
from typer.testing import CliRunner

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    with patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        return importlib.import_module(name)


def run_example(name, *arguments):
    """What it prints, given these arguments on its command line."""
    (app := typer.Typer()).command()(example(name).main)
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
