"""The three ways in which a block's threads share a step. Each follows from the block's tile."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal_compiler.cuda.accesses import RUN, Operand, Product, Reduction, Vector
from luminal_compiler.lowering.machine import SKEW
from luminal_compiler.terms import Axis, extent
from luminal_compiler.tiles import Step, Value

WARP = 32

_MOST_ROWS = 8
_LONG = 1 << 16
# Fewer neighbours than this would use only a part of each sector that they read.
_LEAST_NEIGHBOURS = 8


@dataclass(frozen=True)
class Spread:
    """Each thread computes elements of its own."""

    vector: Axis | None
    width: int
    unroll: int


@dataclass(frozen=True)
class Teams:
    """Each team of `size` threads reduces a `block` of results, straight from memory."""

    vector: Axis | None
    width: int
    across: bool
    size: int
    block: tuple[tuple[Axis, int], ...]
    unroll: int
    room: int
    """The shared memory through which warps add up their totals."""

    @property
    def units(self) -> dict[Axis | None, int]:
        return {self.vector: self.width, **dict(self.block)}

    @property
    def totals(self) -> int:
        return math.prod(n for _, n in self.block) * (1 if self.across else self.width)


@dataclass(frozen=True)
class Side:
    """The rows of a product, or its columns."""

    operand: Operand
    warps: int
    each: int
    """For each warp."""
    width: int
    """The elements of the operand that a thread fetches at once."""

    @property
    def length(self) -> int:
        return self.warps * self.each

    @property
    def pitch(self) -> int:
        """Of the tables that hold its factors, one row for each block."""
        return self.length + SKEW


@dataclass(frozen=True)
class Panels:
    """Warps multiply panels in shared memory, while the next are on their way there."""

    product: Product
    rows: Side
    columns: Side
    nbytes: int
    """Of the depth, in one panel."""
    stages: int
    buffers: int
    """Fewer than `stages`, if the whole depth needs no more."""
    width: int
    """The results that a thread stores at once."""
    transposed: bool
    """Whether the columns' panel lies as their memory does, for the warps to turn as they read."""
    asynchronous: bool
    """Whether the GPU can copy to shared memory by itself."""
    banks: bool
    """Whether the depth may be so long that the sums must be set aside from time to time."""

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.rows, self.columns

    @property
    def run(self) -> int:
        """The neighbouring columns that each lane has the sums of."""
        return max(self.width, 2)

    @property
    def depth(self) -> int:
        return self.nbytes // self.product.itemsize

    @property
    def blocks(self) -> int:
        return self.depth // self.product.block

    def is_copied(self, side: Side) -> bool:
        """Whether it is read in whole runs that need nothing done to them."""
        in_order = not side.operand.wide or (side is self.columns and self.transposed)
        whole = side.width * self.product.itemsize == RUN
        return self.asynchronous and in_order and whole and side.operand.is_copy

    def table_bytes(self, side: Side, factor: Value) -> int:
        return max(factor.dtype.itemsize, 4) * side.pitch * self.blocks

    @property
    def buffer_bytes(self) -> int:
        nbytes = (self.rows.length + self.columns.length) * self.nbytes
        nbytes += sum(
            self.table_bytes(side, x) for side in self.sides for x in side.operand.factors
        )
        return nbytes + -nbytes % 128

    @property
    def room(self) -> int:
        return self.buffers * self.buffer_bytes


Method: TypeAlias = Spread | Teams | Panels


@dataclass(frozen=True)
class Block:
    """A block's threads and its tile."""

    threads: int
    tiles: Mapping[Axis, int]
    extents: Mapping[Axis, int]
    """At the sizes that the kernel is tuned for."""
    cut: Collection[Axis]
    """The axes whose ranges are only known at run time."""
    unaligned: Axis | None
    """The axis that is cut between sequences, wherever those begin."""
    asynchronous: bool

    def length(self, axis: Axis) -> int:
        return min(self.tiles.get(axis, self.extents[axis]), self.extents[axis])

    def count(self, axes: Iterable[Axis], units: Mapping[Axis | None, int] | None = None) -> int:
        return math.prod(-(-self.length(axis) // (units or {}).get(axis, 1)) for axis in axes)

    def width(self, vector: Vector, most: int = RUN) -> int:
        """No vector may straddle two tiles, or run past memory that is not a local tile's."""
        axis = vector.axis
        if axis is None or axis == self.unaligned:
            return 1
        whole = RUN if vector.local and axis in self.tiles else divisor(axis)
        return math.gcd(vector.width, most, whole, self.tiles.get(axis, RUN))

    def spread(self, vector: Vector, unroll: int) -> Spread:
        return Spread(vector.axis, self.width(vector), unroll)

    def teams(self, step: Step, shape: Reduction, columns: int, unroll: int) -> Teams:
        assert step.reduce is not None
        vector, width = shape.vector.axis, self.width(shape.vector)
        wanted = (shape.rows, _MOST_ROWS), (shape.columns, columns)
        block = tuple((a, min(self.length(a), n)) for a, n in wanted if a and a != vector)
        units = dict([(vector, width), *block])
        results, depth = self.count(step.axes, units), self.count(step.over, units)
        size = max(self.threads // _ceiling(results), _LEAST_NEIGHBOURS if shape.across else 1)
        size = min(size, _ceiling(depth))
        apart = 1 if shape.across else self.threads // size
        totals = math.prod(n for _, n in block) * (1 if shape.across else width)
        lanes = self.threads // WARP * min(apart, WARP) * (size > 1 and apart * size > WARP)
        room = lanes * totals * step.reduce.dtype.itemsize
        return Teams(vector, width, shape.across, size, block, unroll, room)

    def panels(self, product: Product, nbytes: int, stages: int, most_sums: int) -> Panels:
        """With at most `nbytes` of depth in a panel, and `most_sums` for each thread."""
        step, operands = product.step, (product.rows, product.columns)
        lengths = (self.count(operand.axes) for operand in operands)
        longest = math.prod(map(self._longest, step.depth))
        banks = step.reduce is not None and step.reduce.dtype is DType.FLOAT32 and longest > _LONG
        layout = _warps(*lengths, self.threads // WARP, max(most_sums // (1 + banks), 4))
        rows, columns = (
            Side(x, warps, each, self.width(x.wide, each) if x.wide else self.width(x.deep))
            for x, (warps, each) in zip(operands, layout, strict=True)
        )
        nbytes = min(nbytes, _ceiling(self.count(step.depth) * product.itemsize))
        nbytes = max(nbytes, 2 * RUN, product.block * product.itemsize)
        turns = -(-longest * product.itemsize // nbytes)
        halves = product.itemsize == 2 and columns.width * 2 == RUN and not step.nested
        transposed = halves and product.columns.wide is not None
        width = self.width(product.result, 2 if transposed else columns.each // 4)
        buffers = max(min(stages, turns), 1)
        return Panels(
            product,
            rows,
            columns,
            nbytes,
            stages,
            buffers,
            width,
            transposed,
            self.asynchronous,
            banks,
        )

    def _longest(self, axis: Axis) -> int:
        """At any sizes. A range that is cut at run time is rounded up to whole runs."""
        most = dims.bounds(extent(axis))[1]
        return self.tiles.get(axis) or (most + -most % RUN if axis in self.cut else most)


@cache
def divisor(axis: Axis) -> int:
    """The greatest power of two, up to a run, that its extent is always a multiple of."""
    return math.gcd(RUN, *(coefficient for _, coefficient in dims.terms(extent(axis))))


@cache
def _warps(rows: int, columns: int, warps: int, most_sums: int) -> list[tuple[int, int]]:
    """For the rows and the columns, how many warps lie side by side and how many each takes."""

    def cost(layout: list[tuple[int, int]]) -> float:
        (down, height), (along, width) = layout
        passes = -(-rows // (down * height)) * -(-columns // (along * width))
        fetched = (down * height + along * width) / warps
        return passes * (height * width / 16 + height + width + 2 * fetched)

    counts = (1 << n for n in range(warps.bit_length()))
    layouts = (
        [(down, height), (warps // down, width)]
        for down, height, width in itertools.product(counts, (16, 32, 64), (8, 16, 32, 64))
        if height * width <= WARP * most_sums
    )
    return min(layouts, key=cost)


def _ceiling(count: int) -> int:
    """The least power of two that is no less."""
    return 1 << max(count - 1, 0).bit_length()
