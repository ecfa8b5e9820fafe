"""The process in which kernels run, and the device memory that it shares with this one."""

import mmap
import os
import re
import subprocess
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.cuda.emulator import building

# As in native/emulator.h.
DEVICE, VIEW_BYTES, VIEWS, MOST_ARGUMENTS = 0x3000_0000_0000, 1 << 38, 3, 512
GARBAGE = 0xFF

PLACE = re.compile(r"(/\S+\.cuh?):(\d+)")


class FaultError(Exception):
    pass


class Traffic(NamedTuple):
    """What one instruction of a launch asked of memory, in requests of a whole warp."""

    kind: str
    """`shared_load` (`ldmatrix` too), `shared_store`, `cp_async`, `device_load`, and so on."""
    requests: int
    taken: int
    """Wavefronts of shared memory, or 32-byte sectors of device memory."""
    fewest: int
    """What it would take with no bank conflict, or if fully coalesced."""
    place: str


class Process:
    def __init__(self, nbytes):
        self._file = os.memfd_create("device")
        weakref.finalize(self, os.close, self._file)
        os.ftruncate(self._file, nbytes)
        self._memory = mmap.mmap(self._file, nbytes)
        self._used = 0
        self._child = None

    def view(self, span):
        return np.frombuffer(self._memory, np.uint8, span.nbytes, span.address - DEVICE)

    def commit(self, span):
        self.view(span)[:] = GARBAGE
        self._used = max(self._used, span.address - DEVICE + span.nbytes + 2 * mmap.PAGESIZE & -8)

    def release(self, span):
        self._memory.madvise(mmap.MADV_REMOVE, span.address - DEVICE, span.nbytes)

    def launch(self, kernel, blocks, threads, arguments, seed, profiled):
        """Run a kernel to its end, and return its `Traffic` if it is profiled."""
        child = self._child or self._start()
        read_only = building.signature(kernel.source, kernel.name).read_only
        pointers = list(zip(arguments, read_only, strict=True))
        ranks = {pointer: n for n, pointer in enumerate(sorted(set(pointers)))}
        words = [self._used, *blocks, threads, kernel.shared_bytes, seed, +profiled, len(arguments)]
        for span, flag in pointers:
            view = ranks[span, flag] % VIEWS * VIEW_BYTES
            words += [span.address and span.address + view, span.nbytes, +flag]
        words += [kernel.name, building.library(kernel.source)]
        child.stdin.write(" ".join(map(str, words)) + "\n")
        child.stdin.flush()
        if not (reply := child.stdout.readline()):
            child.wait()
            self._errors.seek(0)
            raise FaultError(f"{kernel.name} faulted.\n{_quoted(self._errors.read())}")
        rows = (row.split(" ", 4) for row in reply.split("\t")[:-1])
        return [Traffic(kind, *map(int, counts), place) for kind, *counts, place in rows]

    def _start(self):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._child = subprocess.Popen(
            [building.server(), str(self._file)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            pass_fds=[self._file],
            text=True,
        )
        weakref.finalize(self, _stop, self._child, self._errors)
        return self._child


def _stop(child, errors):
    with child, errors:
        child.kill()


def _quoted(report):
    """The report without its dump of shadow memory, and with the lines of source that it names."""
    lines = []
    for line in report.partition("Shadow bytes around")[0].splitlines():
        lines.append(line)
        if (place := PLACE.search(line)) and Path(place[1]).exists():
            source = Path(place[1]).read_text().splitlines()[int(place[2]) - 1 :][:1]
            lines += [f"        > {text.strip()}" for text in source]
    return "\n".join(lines)
