"""Run artifacts on this machine's CPU: one thread pool and one arena, shared by all models."""

from __future__ import annotations

import _ctypes
import ctypes
import math
import mmap
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from ctypes import c_double, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from luminal_executors import host
from luminal_executors.artifact import Artifact, refusing_damage
from luminal_executors.devices import Run
from luminal_executors.errors import ArtifactError, BadInputError, ExecutorError
from luminal_executors.signature import Array, Signature

_HUGE_PAGE = 2 << 20
_IDLE_ARENA_BYTES = 512 << 20


class _Call(ctypes.Structure):
    """`struct call` of the compiler's `call.h`."""

    _fields_ = (
        ("pool", c_void_p),
        ("threads", c_int64),
        ("sizes", c_void_p),
        ("tensors", c_void_p),
        ("weights", c_void_p),
        ("arena", c_void_p),
        ("scratch", c_void_p),
        ("scratch_bytes", c_int64),
        ("plan", c_int64),
        ("kernel_ns", c_void_p),
        ("execution_ns", c_int64),
        ("faulted", c_int64),
        ("bad_index", c_int64),
        ("index_limit", c_int64),
    )


class CpuDevice:
    """The cores of this process. Calls from several threads take turns."""

    def __init__(self, threads: int | None = None, *, call_bytes: int | None = None) -> None:
        self.threads = threads or host.cores()
        self.memory_bytes = host.memory_bytes()
        self.call_bytes = call_bytes or self.memory_bytes // 2
        """The most memory that one call may take for its arena and outputs."""
        self.reclaim: Callable[[], bool] = lambda: False
        self._turn = threading.Lock()
        self._pools: dict[str, int] = {}
        self._arena = np.empty(0, np.uint8)

    def load(self, artifact: Artifact) -> CpuModel:
        try:
            with refusing_damage(artifact.folder):
                return CpuModel(self, artifact.folder, artifact.manifest)
        except OSError as error:
            raise ExecutorError(f"Cannot load {artifact.folder}: {error.strerror}.") from error

    def load_draft(self, folder: Path, manifest: Mapping[str, Any]) -> CpuModel:
        return CpuModel(self, folder, manifest)

    def _pool(self, path: Path) -> int:
        """The pool is native code that artifacts bring. Its file is named for its content."""
        with self._turn:
            if path.name not in self._pools:
                library = _open_library(path)
                library.luminal_pool_start.restype = c_void_p
                pool = library.luminal_pool_start(c_int(self.threads))
                if not pool:
                    raise ExecutorError(f"Could not start {self.threads} threads; ask for fewer.")
                weakref.finalize(self, library.luminal_pool_stop, c_void_p(pool)).atexit = False
                self._pools[path.name] = pool
            return self._pools[path.name]

    def _reserve(self, nbytes: int) -> Array:
        """The arena. It keeps its pages between calls, unless a rare call needed very many."""
        if nbytes <= self._arena.size:
            return self._arena
        arena = _huge_pages(nbytes)
        if nbytes <= _IDLE_ARENA_BYTES:
            self._arena = arena
        return arena


@cache
def shared_cpu(threads: int | None = None) -> CpuDevice:
    """One device for all models of this process that ask for as many threads."""
    return CpuDevice(threads)


class CpuModel:
    def __init__(self, device: CpuDevice, folder: Path, manifest: Mapping[str, Any]) -> None:
        _check_target(manifest["target"])
        self._device = device
        self._signature = Signature(manifest["signature"])
        self._pool = device._pool(folder / manifest["pool"])
        self._weights = _map(folder / manifest["weights"])
        self._states = [self._initial(**state) for state in manifest["states"]]
        # A step of generation is so short that finding these anew would be a twentieth of it.
        self._ports = len(self._signature.inputs) + len(self._signature.outputs)
        addresses = [0] * self._ports + [state.ctypes.data for state in self._states]
        self._tensors = (c_void_p * len(addresses))(*addresses)
        self._fixed = ctypes.addressof(self._tensors), self._weights.ctypes.data
        library = _open_library(folder / manifest["library"])
        self._run, self._arena_bytes = library.luminal_run, library.luminal_arena_bytes
        self._run.restype, self._arena_bytes.restype = None, c_double
        self._unload = weakref.finalize(self, _ctypes.dlclose, library._handle)
        self._unload.atexit = False

    def run(
        self, inputs: Mapping[str, Array], *, plan: int = -1, kernel_ns: Array | None = None
    ) -> Run:
        """One native call, timed by the monotonic clock."""
        arrays = self._signature.arrays(inputs)
        binding = self._signature.bind(tuple(array.shape for array in arrays))
        sizes = (c_int64 * len(binding.sizes))(*binding.sizes)
        call = _Call(self._pool, self._device.threads, ctypes.addressof(sizes), *self._fixed)
        call.plan = plan
        if kernel_ns is not None:
            call.kernel_ns = kernel_ns.ctypes.data
        with self._device._turn:
            if not self._unload.alive:
                raise ExecutorError("The model was closed; load it again.")
            arena, outputs = self._allocate(call, binding.output_shapes)
            self._tensors[: self._ports] = [array.ctypes.data for array in (*arrays, *outputs)]
            call.arena = arena.ctypes.data
            self._run(ctypes.byref(call))
        if call.faulted:
            raise BadInputError.of_index(call.bad_index, call.index_limit)
        return Run(dict(zip(self._signature.outputs, outputs, strict=True)), call.execution_ns)

    def states(self) -> list[Array]:
        with self._device._turn:
            return [state.copy() for state in self._states]

    def close(self) -> None:
        with self._device._turn:
            self._unload()
            self._weights, self._states = np.empty(0, np.uint8), []

    def _initial(self, bytes: int, offset: int | None = None) -> Array:
        """A state that is not in the file is zeros, which take memory only once they change."""
        return (
            _huge_pages(bytes)[:bytes] if offset is None else self._weights[offset:][:bytes].copy()
        )

    def _allocate(
        self, call: _Call, shapes: tuple[tuple[int, ...], ...]
    ) -> tuple[Array, list[Array]]:
        ports = list(zip(shapes, self._signature.outputs.values(), strict=True))
        arena_bytes = self._arena_bytes(ctypes.byref(call))
        needed = arena_bytes + sum(math.prod(shape) * dtype.itemsize for shape, dtype in ports)
        if needed > self._device.call_bytes:
            raise BadInputError(
                f"These inputs need {needed / 1e9:.3g} GB of memory, and one call may take "
                f"{self._device.call_bytes / 1e9:.3g} GB; send smaller inputs."
            )
        return self._device._reserve(int(arena_bytes)), [np.empty(*port) for port in ports]


def _check_target(target: Mapping[str, Any]) -> None:
    if "features" not in target:
        raise ArtifactError(
            f"The artifact is for {target['name']}, not for a CPU. Compile with --device cpu."
        )
    missing = sorted(set(target["features"]) - host.features())
    if target["architecture"] != host.architecture() or missing:
        raise ArtifactError(
            f"The artifact is for {target['architecture']} with {target['name']}, and this "
            f"{host.architecture()} CPU lacks {', '.join(missing) or 'that instruction set'}. "
            "Compile the graph again on this machine."
        )


def _open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise ArtifactError(f"Cannot load {path} ({error}). Compile the graph again.") from error


def _map(path: Path) -> Array:
    """Weights stay in the page cache: loading copies nothing, and processes share the pages."""
    with path.open("rb") as file:
        weights = _prefer_huge(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    weights[:: mmap.PAGESIZE].max()  # Or the first call would read the disk, and be billed for it.
    return weights


def _huge_pages(nbytes: int) -> Array:
    nbytes += -nbytes % _HUGE_PAGE
    whole = _prefer_huge(mmap.mmap(-1, nbytes + _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS))
    start = -whole.ctypes.data % _HUGE_PAGE
    return whole[start : start + nbytes]


def _prefer_huge(pages: mmap.mmap) -> Array:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # A kernel may be built without them.
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)
