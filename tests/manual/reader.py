"""Someone who follows one page, in an empty folder, with one shell and one Python session."""

import os
import re
import subprocess
import sys
from contextlib import chdir, contextmanager
from functools import partialmethod
from pathlib import Path
from unittest.mock import patch

import luminal as lm
from tests.manual.pages import ROOT, Block
from tests.manual.unrun import obstacles

# The two liberties taken with a shell block: nothing is searched, and an HTTP error fails it.
_SHELL = """
luminal() {
    case $1 in
        deploy | compile) command luminal "$@" --budget 0 ;;
        *) command luminal "$@" ;;
    esac
}
curl() { command curl --fail-with-body --no-progress-meter "$@"; }
"""


class Reader:
    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self.folder, self.environment = folder, environment
        self.names: dict[str, object] = {"__name__": "reader"}
        self.placeholders: dict[str, str] = {}
        (folder / ".venv").symlink_to(sys.prefix)
        (folder / "examples").symlink_to(ROOT / "examples")

    def follow(self, block: Block) -> None:
        assert not obstacles(block), f"{block} must not be run."
        if block.language == "python":
            self.python("\n" * block.line + block.text, block.page)
        else:
            script = re.sub(
                r"\b[A-Z_]+_ID\b", lambda name: self.placeholders[name[0]], block.script
            )
            print(self.shell(script))

    def shell(self, script: str) -> str:
        """What it exports stays for later blocks, in either language."""
        exported = self.folder / ".exported"
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", f'{_SHELL}{script}\nenv -0 > "$0"', exported],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        self.environment = dict(
            pair.split("=", 1) for pair in exported.read_text().split("\0")[:-1]
        )
        return done.stdout

    def python(self, source: str, name: str) -> None:
        with self.session():
            exec(compile(re.sub(r"budget=\d+", "budget=0", source), name, "exec"), self.names)

    @contextmanager
    def session(self):
        """This process, with the reader's folder and variables. Here too, nothing is searched."""
        with (
            chdir(self.folder),
            patch.dict(os.environ, self.environment, clear=True),
            patch.object(lm.Client, "deploy", partialmethod(lm.Client.deploy, budget=0)),
        ):
            yield
