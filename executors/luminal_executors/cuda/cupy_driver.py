"""The driver on a real GPU. This is the only file that calls CuPy."""

import ctypes
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from luminal_executors.cuda.driver import Handle, Identity, Span
from luminal_executors.errors import (
    ArtifactError,
    DeviceLostError,
    ExecutorError,
    NoDeviceError,
    OutOfMemoryError,
)
from luminal_executors.signature import Array

P = ParamSpec("P")
T = TypeVar("T")

# CUDA's runtime and its driver number their errors alike.
OUT_OF_MEMORY = 2
BAD_CODE = frozenset({200, 209, 300, 500})
STICKY = frozenset({214, 220, 226, 700, 702, 709, 710, *range(714, 720), 721, 810, 911, 999})
"""Those after which CUDA says to start anew, and uncorrectable, contextless and unknown ones."""

_RECORD_EXTERNAL = 1
_PLAIN_SHARED_BYTES = 48 << 10


def _translated(method: Callable[P, T]) -> Callable[P, T]:
    @wraps(method)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(*arguments, **keywords)
        except RuntimeError as error:
            if not hasattr(error, "status"):  # Both of CuPy's errors for CUDA have it.
                raise
            raise _ours(error.status, str(error)) from error

    return call


def _ours(status: int, cause: str) -> ExecutorError:
    if status == OUT_OF_MEMORY:
        return OutOfMemoryError("The GPU is out of memory. Retry later, or use a larger GPU.")
    if status in STICKY:
        return _lost(cause)
    if status in BAD_CODE:
        return ArtifactError(f"The GPU cannot load a kernel ({cause}). Compile the graph again.")
    return ExecutorError(f"The GPU refused a call ({cause}).")


def _absent(cause: Exception) -> NoDeviceError:
    return NoDeviceError(
        f"No GPU can be used here ({cause}). It takes NVIDIA's driver 580 or later; check "
        "nvidia-smi and CUDA_VISIBLE_DEVICES."
    )


def _lost(cause: str) -> DeviceLostError:
    return DeviceLostError(f"The GPU failed ({cause}). Only a new process can use it again.")


class _Kernel(NamedTuple):
    function: Any
    """It keeps its module loaded."""
    shared_bytes: int


class CupyDriver:
    """It takes nothing on the GPU until it is first given work."""

    def __init__(self) -> None:
        try:  # This comes first, since importing CuPy is slow.
            library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise _absent(error) from error
        try:
            from cupy import cuda  # type: ignore[import-untyped, import-not-found, unused-ignore]
        except ImportError as error:
            raise NoDeviceError(
                "A GPU needs CuPy, which cannot be imported. "
                f"Run: {shlex.quote(sys.executable)} -m pip install 'luminal-cloud[cuda]'"
            ) from error
        self._cuda, self._runtime, self._driver = cuda, cuda.runtime, cuda.driver
        try:
            found = self._runtime.getDeviceProperties(0)
        except self._runtime.CUDARuntimeError as error:
            raise _absent(error) from error
        capability = 10 * found["major"] + found["minor"]
        self.identity = Identity(found["name"].decode(), capability, found["totalGlobalMem"])
        # CuPy lacks this one. Without its flag, a captured event only orders work, and has no time.
        self._record_with_flags = library.cuEventRecordWithFlags
        self._record_with_flags.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint

    @cached_property
    def _stream(self) -> Any:
        """It never waits for the default stream, which others in this process may use."""
        return self._cuda.Stream(non_blocking=True)

    def _enter(self) -> None:
        """Unlike the runtime's calls, the driver's need this thread to have the context."""
        self._runtime.setDevice(0)

    @_translated
    def free_bytes(self) -> int:
        free, _ = self._runtime.memGetInfo()
        return int(free)

    @_translated
    def allocate(self, nbytes: int) -> Span:
        # Not from CuPy's pool, which would keep what is freed from the compiler's process.
        return Span(self._runtime.malloc(nbytes), nbytes)

    @_translated
    def free(self, span: Span) -> None:
        self._runtime.free(span.address)

    @_translated
    def pin(self, nbytes: int) -> Array:
        memory = self._cuda.PinnedMemoryPointer(self._cuda.PinnedMemory(nbytes), 0)
        return np.frombuffer(memory, np.uint8, nbytes)

    @_translated
    def upload(self, to: Span, pinned: Array) -> None:
        kind = self._runtime.memcpyHostToDevice
        self._runtime.memcpyAsync(to.address, pinned.ctypes.data, to.nbytes, kind, self._stream.ptr)

    @_translated
    def download(self, pinned: Array, source: Span) -> None:
        kind, stream = self._runtime.memcpyDeviceToHost, self._stream.ptr
        self._runtime.memcpyAsync(pinned.ctypes.data, source.address, source.nbytes, kind, stream)

    @_translated
    def zero(self, span: Span) -> None:
        self._runtime.memsetAsync(span.address, 0, span.nbytes, self._stream.ptr)

    @_translated
    def load(self, name: str, cubin: Path, source: Path, shared_bytes: int) -> Handle:
        self._enter()
        module = self._cuda.Module()
        module.load(cubin.read_bytes())
        function = module.get_function(name)
        if shared_bytes > _PLAIN_SHARED_BYTES:
            attribute = self._driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._driver.funcSetAttribute(function.ptr, attribute, shared_bytes)
        return _Kernel(function, shared_bytes)

    @_translated
    def launch(
        self, kernel: Handle, blocks: tuple[int, int], threads: int, arguments: Sequence[Span]
    ) -> None:
        self._enter()
        # CUDA takes a pointer to each argument, and has copied them all when it returns.
        values = (ctypes.c_uint64 * len(arguments))(*(span.address for span in arguments))
        first = ctypes.addressof(values)
        pointers = (ctypes.c_void_p * len(values))(*range(first, first + 8 * len(values), 8))
        self._driver.launchKernel(
            kernel.function.ptr,
            *(*blocks, 1),
            *(threads, 1, 1),
            kernel.shared_bytes,
            self._stream.ptr,
            ctypes.addressof(pointers),
            0,
        )

    @_translated
    def capture(self, enqueue: Callable[[], None]) -> Handle:
        self._enter()
        # In the stricter modes it would be spoilt if the collector freed pinned memory meanwhile.
        self._stream.begin_capture(mode=self._runtime.streamCaptureModeRelaxed)
        try:
            enqueue()
        except BaseException:
            with suppress(self._runtime.CUDARuntimeError):  # The stream is of no use until then.
                self._stream.end_capture()
            raise
        return self._stream.end_capture()

    @_translated
    def replay(self, graph: Handle) -> None:
        graph.launch(stream=self._stream)

    @_translated
    def event(self) -> Handle:
        return self._cuda.Event()

    @_translated
    def record(self, event: Handle) -> None:
        status = self._record_with_flags(event.ptr, self._stream.ptr, _RECORD_EXTERNAL)
        self._driver.check_status(status)

    @_translated
    def elapsed_ns(self, start: Handle, end: Handle) -> int:
        return round(float(self._cuda.get_elapsed_time(start, end)) * 1e6)

    @_translated
    def synchronize(self) -> None:
        try:
            self._stream.synchronize()
        except self._runtime.CUDARuntimeError as error:
            if error.status == OUT_OF_MEMORY:
                raise
            # Whatever its number, work has failed halfway, and no state can be trusted.
            raise _lost(str(error)) from error
