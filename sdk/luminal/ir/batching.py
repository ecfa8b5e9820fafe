"""Merging requests into one call and splitting its outputs, as `independence.prove` allows."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from luminal.ir import dims, signature
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import Array
from luminal.ir.program import Program

Sizes: TypeAlias = Mapping[str, int]
Tensors: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Cut:
    """Position `i` of `axis` belongs to row or token `i // inner % unit`."""

    axis: int
    unit: Name
    inner: Dim

    def part(self, x: Array, sizes: Sizes, start: int, stop: int) -> Array:
        """Rows or tokens `start` to `stop` of `x`, which is a batch of `sizes`."""
        before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
        count, inner = sizes[self.unit.name], dims.evaluate(self.inner, sizes)
        outer = x.shape[self.axis] // max(count * inner, 1)
        digits = x.reshape(*before, outer, count, inner, *after)
        part = digits[(*[slice(None)] * (self.axis + 1), slice(start, stop))]
        return np.ascontiguousarray(part.reshape(*before, outer * (stop - start) * inner, *after))


@dataclass(frozen=True, eq=False)
class Batching:
    """A request is known by the sizes that `signature.bind` found for it."""

    program: Program
    rows: Name
    tokens: Name | None
    inputs: Mapping[str, Cut]
    """Every input but a packing's offsets."""
    outputs: Mapping[str, Cut | None]
    """`None` for an output that is the same for every request."""

    def key(self, sizes: Sizes) -> Hashable:
        """Requests merge only if their keys are equal."""
        names = (binding.name for binding in self.program.bindings)
        return tuple(sizes[name.name] for name in names if name not in self._units)

    def work(self, sizes: Sizes) -> int:
        """The request's share of a batch: its rows, or its tokens if they are packed."""
        return sizes[(self.tokens or self.rows).name]

    def fits(self, requests: Sequence[Sizes]) -> bool:
        """Whether the program can take these requests as one call."""
        merged = self._merged(requests)
        return (
            len(set(map(self.key, requests))) == 1
            and all(merged[unit.name] <= unit.bounds[1] for unit in self._units)
            and signature.broken_guard(self.program, merged) is None
        )

    def merge(self, requests: Sequence[Tensors]) -> dict[str, Array]:
        if len(requests) == 1:
            return dict(requests[0])
        merged = {}
        for name in self.program.inputs:
            parts = [request[name] for request in requests]
            if name in self.inputs:
                merged[name] = np.concatenate(parts, self.inputs[name].axis)
            else:
                lengths = np.concatenate([[0], *(offsets[1:] - offsets[:-1] for offsets in parts)])
                merged[name] = np.cumsum(lengths, dtype=np.int32)
        return merged

    def split(self, outputs: Tensors, requests: Sequence[Sizes]) -> list[dict[str, Array]]:
        """Each request's outputs, which may be views of the batch's."""
        merged = self._merged(requests)
        spans = {
            unit: list(
                itertools.pairwise([0, *itertools.accumulate(r[unit.name] for r in requests)])
            )
            for unit in self._units
        }
        return [
            _parts(outputs, self.outputs, merged, {unit: spans[unit][i] for unit in spans})
            for i in range(len(requests))
        ]

    def take(
        self, inputs: Tensors, outputs: Tensors, row: int
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """One row's inputs and outputs. The program takes them only if it allows a single row."""
        sizes = signature.bind(self.program, inputs)
        spans, taken = {self.rows: (row, row + 1)}, {}
        if self.program.packing is not None and self.tokens is not None:
            name = self.program.packing.offsets.arg
            start, stop = spans[self.tokens] = int(inputs[name][row]), int(inputs[name][row + 1])
            taken[name] = np.array([0, stop - start], np.int32)
        taken |= _parts(inputs, self.inputs, sizes, spans)
        return {name: taken[name] for name in inputs}, _parts(outputs, self.outputs, sizes, spans)

    @property
    def _units(self) -> tuple[Name, ...]:
        return (self.rows,) if self.tokens is None else (self.rows, self.tokens)

    def _merged(self, requests: Sequence[Sizes]) -> dict[str, int]:
        totals = {unit.name: sum(sizes[unit.name] for sizes in requests) for unit in self._units}
        return {**requests[0], **totals}


def _parts(
    tensors: Tensors,
    cuts: Mapping[str, Cut | None],
    sizes: Sizes,
    spans: Mapping[Name, tuple[int, int]],
) -> dict[str, Array]:
    return {
        name: tensors[name] if cut is None else cut.part(tensors[name], sizes, *spans[cut.unit])
        for name, cut in cuts.items()
    }
