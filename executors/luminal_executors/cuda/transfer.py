"""The copies of one call, through pinned memory that mirrors the start of the arena."""

import math
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from luminal_executors.cuda.buckets import Sizes
from luminal_executors.cuda.driver import Driver, Span
from luminal_executors.cuda.layout import FAULT_BYTES, FAULT_OFFSET, Layout
from luminal_executors.errors import BadInputError
from luminal_executors.signature import Array, Shape

_CHEAP_GAP = 64 << 10
"""Copying this many bytes in vain takes about as long as starting another copy."""


class Transfer:
    """Its spans count from the arena's start, and must come in order."""

    def __init__(self, driver: Driver, layout: Layout, arena: Span, staging: Array) -> None:
        self.layout = layout
        self._driver, self._arena, self._staging = driver, arena, staging
        self._fault = layout.call.part(FAULT_OFFSET, FAULT_BYTES)

    def send(self, sizes: Sizes, draws: bytes, inputs: Iterable[Array]) -> None:
        call = bytes(FAULT_OFFSET + FAULT_BYTES) + struct.pack(f"{len(sizes)}q", *sizes)
        layout, view = self.layout, self._staging.data
        view[layout.call.address : layout.call.address + len(call)] = call
        view[layout.draws.address : layout.draws.address + len(draws)] = draws
        written = [layout.call, layout.draws.part(0, len(draws))]
        for span, array in zip(layout.inputs, inputs, strict=True):
            written.append(span.part(0, array.nbytes))
            self._view(span, array.shape, array.dtype)[...] = array
        for start, end in _joined(written):
            self._driver.upload(self._arena.part(start, end - start), self._staging[start:end])

    def fetch(self, spans: Iterable[Span]) -> None:
        """Wait for the call to end, and for these to arrive."""
        for start, end in _joined((*spans, self._fault)):
            self._driver.download(self._staging[start:end], self._arena.part(start, end - start))
        self._driver.synchronize()
        faulted, index, limit = struct.unpack_from("3q", self._staging.data, self._fault.address)
        if faulted:
            raise BadInputError.of_index(index, limit)

    def take(self, span: Span, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """A copy of just these bytes: those around them, and soon these too, are other calls'."""
        assert math.prod(shape) * dtype.itemsize <= span.nbytes
        return self._view(span, shape, dtype).copy()

    def _view(self, span: Span, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return np.ndarray(shape, dtype, self._staging, span.address)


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
