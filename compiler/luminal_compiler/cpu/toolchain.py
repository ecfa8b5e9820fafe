"""Run the machine's C compiler. Each distinct source is compiled once in a process's life."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from luminal.errors import CompileError
from luminal_compiler import jobs
from luminal_compiler.cpu.target import Target

RUNTIME = Path(__file__).with_name("runtime")

_FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-pipe", "-w", "-Wno-psabi", "-fvisibility=hidden"),
    *("-fwrapv", "-fno-math-errno", "-ffp-contract=off", "-fno-strict-aliasing"),
    # The code is vectorised already, and the compiler's own attempts only take time.
    "-fno-tree-vectorize",
)
_SECONDS = 300


def find_compiler() -> tuple[str, ...]:
    """The command that `CC` names, or else the first C compiler on the path."""
    named = shlex.split(os.environ.get("CC", ""))
    for command in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return tuple(command)
    missing = f"CC names {named[0]!r}, which is not a program" if named else "none is on the PATH"
    raise CompileError(
        f"Luminal needs a C compiler, and {missing}. Install GCC or Clang (apt install gcc, or "
        "xcode-select --install), or set CC to one."
    )


@dataclass(frozen=True)
class Toolchain:
    target: Target
    command: tuple[str, ...]
    flags: tuple[str, ...] = ()

    def start(self, sources: Iterable[str]) -> dict[str, Future[bytes]]:
        """Have each source compiled in the background. The longest go first."""
        ordered = sorted(set(sources), key=len, reverse=True)
        return {text: self._job({"source.c": text.encode()}, "-c", "source.c") for text in ordered}

    def library(self, folder: Path, stem: str, sources: Sequence[str]) -> str:
        """Build a shared library in `folder`. Returns its name, which depends on its content."""
        objects = self.start(sources)
        files = {f"{n}.o": objects[text].result() for n, text in enumerate(dict.fromkeys(sources))}
        data = self._job(files, "-shared", *files, "-lm", "-pthread").result()
        name = f"{stem}-{hashlib.sha256(data).hexdigest()[:16]}.so"
        if not (folder / name).exists():
            (folder / name).write_bytes(data)
        return name

    def _job(self, files: dict[str, bytes], *arguments: str) -> Future[bytes]:
        key = (self, arguments, *(hashlib.sha256(data).digest() for data in files.values()))
        return jobs.once(key, partial(self._run, files, arguments))

    def _run(self, files: dict[str, bytes], arguments: Sequence[str]) -> bytes:
        target = (*self.target.flags, f"-DLANES={self.target.lanes}", f"-I{RUNTIME}")
        command = [*self.command, *_FLAGS, *target, *self.flags, *arguments, "-o", "result"]
        with tempfile.TemporaryDirectory(prefix="luminal-") as folder:
            for name, data in files.items():
                Path(folder, name).write_bytes(data)
            try:
                done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS)
            except subprocess.TimeoutExpired:
                raise CompileError(
                    f"{self.command[0]} took over {_SECONDS} s on one file."
                ) from None
            if done.returncode:
                raise CompileError(
                    f"{self.command[0]} could not build the generated code. It must be GCC 11 or "
                    f"Clang 14, or newer, with the C library's headers. It said:\n"
                    f"{done.stderr.decode(errors='replace')[:2000]}"
                )
            return Path(folder, "result").read_bytes()
