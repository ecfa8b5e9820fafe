"""Measure this machine's peak rates, which `luminal explain` compares each kernel with."""

import ctypes
import mmap
import tempfile
from ctypes import c_double, c_int64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

from luminal_compiler.child import CHILD
from luminal_compiler.cpu.toolchain import RUNTIME, Toolchain

_BEYOND_THE_CACHES = 192 << 20
_SECONDS = 60


@cache
def measure(toolchain: Toolchain, threads: int) -> tuple[float, float]:
    """The float32 operations, and the bytes read from memory, in one nanosecond."""
    sources = [(RUNTIME / name).read_text() for name in ("roofline.c", "pool.c")]
    with tempfile.TemporaryDirectory(prefix="luminal-") as folder:
        name = toolchain.library(Path(folder), "roofline", sources)
        return CHILD.call(_SECONDS, _run, Path(folder, name), threads)


def _run(path: Path, threads: int) -> tuple[float, float]:
    library = ctypes.CDLL(str(path))
    library.luminal_pool_start.restype = c_void_p
    library.luminal_flops_per_ns.restype = library.luminal_bytes_per_ns.restype = c_double
    team = c_void_p(library.luminal_pool_start(threads)), c_int64(threads)
    memory = np.full(_BEYOND_THE_CACHES + mmap.PAGESIZE, 0, np.uint8)
    zeros = c_void_p(memory.ctypes.data + -memory.ctypes.data % mmap.PAGESIZE)
    flops = library.luminal_flops_per_ns(*team)
    nbytes = library.luminal_bytes_per_ns(*team, zeros, c_int64(_BEYOND_THE_CACHES))
    library.luminal_pool_stop(team[0])
    return flops, nbytes
