"""The copies of one call, through pinned memory that mirrors the start of the arena."""

import math
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from luminal_executors.cuda.buckets import Sizes
from luminal_executors.cuda.driver import Driver, Span
from luminal_executors.cuda.layout import FAULT_BYTES, FAULT_OFFSET, Layout
from luminal_executors.cuda.memory import Memory
from luminal_executors.errors import BadInputError
from luminal_executors.signature import Array, Shape

_CHEAP_GAP = 64 << 10
"""Copying this many bytes in vain takes about as long as starting another copy."""

_UP_SHIFT = 8192
"""`Call` goes both ways. What goes up lies this much later, so that its two copies are apart."""


class Transfer:
    """Its spans count from the arena's start, and must come in order."""

    def __init__(self, driver: Driver, memory: Memory, layout: Layout) -> None:
        self._driver, self._layout = driver, layout
        self.arena = memory.arena(layout.nbytes)
        self._down = memory.staging(_UP_SHIFT + layout.staged_bytes)
        self._up = self._down[_UP_SHIFT:]
        self._fault = layout.call.part(FAULT_OFFSET, FAULT_BYTES)

    def send(self, sizes: Sizes, draws: bytes, inputs: Iterable[Array]) -> None:
        call = bytes(FAULT_OFFSET + FAULT_BYTES) + struct.pack(f"{len(sizes)}q", *sizes)
        layout, view = self._layout, self._up.data
        view[layout.call.address : layout.call.address + len(call)] = call
        view[layout.draws.address : layout.draws.address + len(draws)] = draws
        written = [layout.call, layout.draws.part(0, len(draws))]
        for span, array in zip(layout.inputs, inputs, strict=True):
            written.append(span.part(0, array.nbytes))
            np.ndarray(array.shape, array.dtype, self._up, span.address)[...] = array
        for start, end in _joined(written):
            self._driver.upload(self.arena.part(start, end - start), self._up[start:end])

    def fetch(self, spans: Iterable[Span]) -> None:
        """Wait for the call to end, and for these to arrive."""
        for start, end in _joined((*spans, self._fault)):
            self._driver.download(self._down[start:end], self.arena.part(start, end - start))
        self._driver.synchronize()
        faulted, index, limit = struct.unpack_from("3q", self._down.data, self._fault.address)
        if faulted:
            raise BadInputError.of_index(index, limit)

    def take(self, span: Span, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """A copy of just these bytes: those around them, and soon these too, are other calls'."""
        assert math.prod(shape) * dtype.itemsize <= span.nbytes
        return np.ndarray(shape, dtype, self._down, span.address).copy()


def _joined(spans: Iterable[Span]) -> list[list[int]]:
    """The starts and ends of few ranges that cover them."""
    ranges: list[list[int]] = []
    for start, nbytes in spans:
        if not nbytes:
            continue
        if ranges and start - ranges[-1][1] <= _CHEAP_GAP:
            ranges[-1][1] = start + nbytes
        else:
            ranges.append([start, start + nbytes])
    return ranges
