"""The executor's `Driver`, on the CPU. Work is done as late as CUDA would allow."""

import mmap
import random
import threading
import time
import weakref
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path

import numpy as np

from luminal_executors.cuda.driver import NULL, Identity, Span
from luminal_executors.errors import DeviceLostError, OutOfMemoryError
from luminal_executors.gpus import GPUS
from tests.cuda.emulator import building
from tests.cuda.emulator.process import DEVICE, GARBAGE, MOST_ARGUMENTS, FaultError, Process

MEMORY_BYTES = 256 << 20
GAP = 16 * mmap.PAGESIZE
NAMES = {
    "t4": "Tesla T4",
    "a100": "NVIDIA A100-SXM4-80GB",
    "h100": "NVIDIA H100 80GB HBM3",
}


class MisuseError(AssertionError):
    """The caller broke a rule of CUDA or of the `Driver` protocol."""


@dataclass(eq=False)
class Kernel:
    name: str
    source: Path
    shared_bytes: int


@dataclass(eq=False)
class Event:
    time_ns: int | None = None


@dataclass(eq=False)
class Graph:
    steps: list


def _require(condition, rule):
    if not condition:
        raise MisuseError(rule)


def _call(capturable=False, after_a_fault=False):
    def decorate(method):
        @wraps(method)
        def checked(self, *arguments, **keywords):
            _require(self._user.acquire(blocking=False), "One thread at a time may use a driver.")
            try:
                _require(
                    capturable or self._captured is None, f"No {method.__name__} in a capture."
                )
                if self.fault and not after_a_fault:
                    raise DeviceLostError(self.fault)
                return method(self, *arguments, **keywords)
            finally:
                self._user.release()

        return checked

    return decorate


class EmulatedDriver:
    """`seed` orders blocks, warps and lanes. Tests may read and set the public attributes."""

    def __init__(self, gpu="h100", memory_bytes=MEMORY_BYTES, seed=0, profiled=False):
        self.gpu = GPUS[gpu]
        name = NAMES.get(gpu, f"NVIDIA {gpu.upper()}")
        self.identity = Identity(name, self.gpu.capability, memory_bytes)
        self.memory_bytes = memory_bytes
        """Lower it, and another process has taken the rest."""
        self.fault = None
        """The sticky error."""
        self.profiled = profiled
        self.launched = []
        """The name of each kernel that has run, and its `Traffic` if it was profiled."""
        self.allocations = set()
        self._end, self._next = DEVICE + 4 * memory_bytes + (64 << 20), DEVICE + GAP
        self._process = Process(self._end - DEVICE)
        self._random = random.Random(seed)
        self._user = threading.RLock()
        self._pinned = weakref.WeakValueDictionary()
        self._unbuilt = set()
        self._stream, self._results, self._captured = [], [], None

    @_call()
    def free_bytes(self):
        return self.memory_bytes - sum(span.nbytes for span in self.allocations)

    @_call()
    def allocate(self, nbytes):
        _require(nbytes > 0, "An allocation has at least one byte.")
        if nbytes > self.free_bytes():
            raise OutOfMemoryError(f"The GPU has {self.free_bytes()} bytes free, not {nbytes}.")
        span = Span(self._vacancy(nbytes), nbytes)
        self._next = _after(span)
        self.allocations.add(span)
        self._process.commit(span)
        return span

    @_call(after_a_fault=True)
    def free(self, span):
        _require(span in self.allocations, f"{span} is not an allocation.")
        self._drain()  # As cudaFree does.
        self.allocations.remove(span)
        self._process.release(span)

    @_call()
    def pin(self, nbytes):
        pinned = np.full(nbytes, GARBAGE, np.uint8)
        self._pinned[id(pinned)] = pinned
        return pinned

    @_call()
    def upload(self, to, pinned):
        source = self._bytes(pinned, to)
        promised = source.copy()

        def copy():
            _require(np.array_equal(source, promised), "Pinned memory changed under its upload.")
            self._process.view(to)[:] = source

        self._enqueue(copy, to)

    @_call()
    def download(self, pinned, source):
        to = self._bytes(pinned, source)
        to[:] = GARBAGE

        def copy():
            self._results.append(partial(np.copyto, to, self._process.view(source).copy()))

        self._enqueue(copy, source)

    @_call(capturable=True)
    def zero(self, span):
        self._enqueue(lambda: self._process.view(span).fill(0), span)

    @_call()
    def load(self, name, cubin, source, shared_bytes):
        """Only the source is read, so a test need not build the cubin."""
        _require(shared_bytes <= self.gpu.block_shared_bytes, f"{name}: too much shared memory.")
        return Kernel(name, building.stage(source, self.gpu.capability), shared_bytes)

    @_call(capturable=True)
    def launch(self, kernel, blocks, threads, arguments):
        _require(0 < blocks[0] < 1 << 31 and 0 < blocks[1] < 1 << 16, f"No grid is {blocks}.")
        _require(len(arguments) <= MOST_ARGUMENTS, "A kernel's parameters must fit in 4 KiB.")
        _require(all(span.address % 16 == 0 for span in arguments), "Align arguments to 16 bytes.")
        arguments = list(arguments)
        self._unbuilt.add(kernel.source)

        def run():
            read_only, most_threads = building.signature(kernel.source, kernel.name)
            _require(threads in range(32, most_threads + 1, 32), f"No block has {threads} threads.")
            _require(len(arguments) == len(read_only), f"It takes {len(read_only)} pointers.")
            seed = self._random.getrandbits(63)
            traffic = self._process.launch(kernel, blocks, threads, arguments, seed, self.profiled)
            self.launched.append((kernel.name, traffic))

        self._enqueue(run, *(span for span in arguments if span != NULL))

    @_call()
    def capture(self, enqueue):
        self._captured = []
        try:
            enqueue()
            return Graph(self._captured)
        finally:
            self._captured = None

    @_call()
    def replay(self, graph):
        self._stream += graph.steps

    @_call()
    def event(self):
        return Event()

    @_call(capturable=True)
    def record(self, event):
        _require(self._captured is not None, "Events are recorded only within a capture.")
        note = partial(setattr, event, "time_ns")
        self._enqueue(lambda: self._results.append(partial(note, time.perf_counter_ns())))

    @_call()
    def elapsed_ns(self, start, end):
        _require(not self._stream and not self._results, "Synchronize before reading events.")
        _require(None not in (start.time_ns, end.time_ns), "An event was never recorded.")
        return end.time_ns - start.time_ns

    @_call()
    def synchronize(self):
        self._drain()
        results, self._results = self._results, []
        if self.fault:
            raise DeviceLostError(self.fault)
        for publish in results:
            publish()

    def _vacancy(self, nbytes):
        """Addresses come round again as late as they can, so that a stale one is noticed."""
        for start in (self._next, DEVICE + GAP):
            for span in sorted(self.allocations):
                if start + nbytes + GAP > span.address:
                    start = max(start, _after(span))
            if start + nbytes + GAP <= self._end:
                return start
        raise OutOfMemoryError(f"The GPU's memory is too fragmented for {nbytes} bytes.")

    def _bytes(self, pinned, span):
        owner = pinned if pinned.base is None else pinned.base
        _require(id(owner) in self._pinned, "Copies go to and from what `pin` gave.")
        _require(pinned.flags.c_contiguous and pinned.nbytes == span.nbytes, "Both are as long.")
        return pinned.reshape(-1).view(np.uint8)

    def _enqueue(self, work, *spans):
        owners = {self._owner(span) for span in spans if span.nbytes}
        (self._stream if self._captured is None else self._captured).append((work, owners))

    def _owner(self, span):
        for whole in self.allocations:
            if whole.address <= span.address <= whole.address + whole.nbytes - span.nbytes:
                return whole
        raise MisuseError(f"{span} is not within an allocation.")

    def _drain(self):
        steps, self._stream = self._stream, []
        sources, self._unbuilt = self._unbuilt, set()
        building.build(sources, self.gpu.capability)
        for work, owners in steps:
            if self.fault:
                return
            _require(owners <= self.allocations, "A graph uses memory that was freed.")
            try:
                work()
            except FaultError as error:
                self.fault = str(error)


def _after(span):
    return (span.address + span.nbytes + 2 * GAP) // GAP * GAP
