"""Which axes of a graph are one and the same.

Every computed node starts with axes of its own, and reads its operands through index maps. Where
a map pairs two axes one to one they become one axis, unless some node would then have the same
axis twice (as the queries and the keys of attention would). Where a reshape merges or splits axes,
the larger is split on both sides, so that the reshape stops standing between its neighbours.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, beneath
from luminal.ir.ops import REDUCTIONS, Op
from luminal_compiler.rewriting import indexing
from luminal_compiler.terms import (
    ROW_MAJOR,
    Axis,
    Form,
    extent,
    new_axis,
    row_major,
)

_SOURCES = frozenset({Op.INPUT, Op.PARAMETER, Op.CONSTANT})
# These keep their axes to themselves, one for each dimension.
_PRIVATE = frozenset({Form.SOURCE, Op.FULL, Op.IOTA, Op.SCATTER, Op.SORT, Op.RESULT})


@dataclass(eq=False)
class Read:
    value: Value
    index: list[Dim]
    """One expression for each of `value.axes`."""
    guards: list[Dim]


@dataclass(eq=False)
class Value:
    op: Op | Form
    node: Node
    point: list[Dim]
    """The node's own index, as its first axes gave it."""
    axes: list[Axis]
    inner: list[Axis] = field(default_factory=list)
    """The axes that it reduces, looks up or scatters along."""
    reads: list[Read] = field(default_factory=list)
    whole: list[Value] = field(default_factory=list)
    """Operands that it takes as row-major memory."""


class AxisGraph:
    def __init__(self, rename: Callable[[Dim], Dim]) -> None:
        self.rename = rename
        self.values: list[Value] = []
        self.axes: set[Axis] = set()
        self._of: dict[Node, Value] = {}
        self._fixed: set[Axis] = set()

    def add(self, node: Node) -> None:
        op = Form.SOURCE if node.op in _SOURCES else node.op
        value = self._value(op, node)
        point, sources = value.point, node.sources
        if node.op in REDUCTIONS:
            value.inner = self._new_axes(sources[0].shape[axis] for axis in node.arg)
            point = list(point)
            for position, axis in zip(node.arg, value.inner, strict=True):
                point.insert(position, dims.lift(axis))
            value.reads = [self._read(sources[0], point)]
        elif node.op is Op.GATHER:
            data, *indices = sources
            value.inner = self._new_axes(data.shape[: len(indices)], fixed=True)
            slots = [*map(dims.lift, value.inner), *point[indices[0].rank :]]
            value.reads = [self._read(data, slots)]
            value.reads += [self._read(index, point[: index.rank]) for index in indices]
        elif node.op is Op.SCATTER:
            data, updates, *indices = sources
            value.inner = self._new_axes(indices[0].shape, fixed=True)
            at = [*map(dims.lift, value.inner)]
            value.reads = [self._read(data, point), self._read(updates, at + point[len(indices) :])]
            value.reads += [self._read(index, at) for index in indices]
        elif node.op in (Op.SORT, Op.SCAN, Op.RESULT):
            value.whole = [self._in_memory(source) for source in sources]
        else:
            value.reads = [self._read(source, point) for source in sources]
        self._of[node] = value
        self.values.append(value)

    def dense(self, node: Node) -> Value:
        value = self._value(Form.DENSE, node)
        value.reads = [self._read(node, value.point)]
        self.values.append(value)
        return value

    def unify(self) -> None:
        leader: dict[Axis, Axis] = {}
        holders: dict[Axis, set[Value]] = defaultdict(set)
        for value in self.values:
            for axis in (*value.axes, *value.inner):
                holders[axis].add(value)

        def find(axis: Axis) -> Axis:
            while axis in leader:
                axis = leader[axis]
            return axis

        # The widest values choose first: they have the most to lose from being read through a view.
        reads = [read for value in self.values for read in value.reads]
        for read in sorted(reads, key=lambda read: -len(read.value.axes)):
            for axis, at in zip(read.value.axes, read.index, strict=True):
                other = dims.as_name(at)
                if other not in self.axes or other is None or other.high != axis.high:
                    continue
                small, large = sorted((find(axis), find(other)), key=lambda a: len(holders[a]))
                if not {small, large} & self._fixed and holders[small].isdisjoint(holders[large]):
                    leader[small] = large
                    holders[large] |= holders.pop(small)
        self._replace({axis: (find(axis),) for axis in leader})

    def split(self) -> bool:
        inner_sizes: dict[Axis, Dim] = {}
        # The axes of a weight stay whole: they are its columns and its depth.
        whole = set(self._fixed)
        reads = [(value, read) for value in self.values for read in value.reads]
        for value, read in reads:
            if read.value.node.op is Op.CONSTANT and value.op in (Op.MUL, Op.CAST):
                used = dims.names(*read.index)
                whole |= used if len(used) > 1 else set()
            elif read.value.op is Op.SCATTER and value.op is Op.GATHER:
                whole |= dims.names(*read.index)  # So do the rows of a cache.
            elif value.op is Op.CAST and value.node.dtype is DType.INT8:  # And blocks of bytes.
                whole.update(value.axes[-1:])
        for _, read in reads:
            if read.value.op not in _PRIVATE and not read.guards:
                for axis, at in zip(read.value.axes, read.index, strict=True):
                    if whole.isdisjoint(dims.names(at)):
                        inner_sizes.update(self._reshaped(axis, at))
        parts = {
            axis: tuple(self._new_axes((extent(axis) // size, size), renamed=True))
            for axis, size in inner_sizes.items()
            if axis not in whole and extent(axis) % size == 0 and extent(axis) != size
        }
        self._replace(parts)
        return bool(parts)

    def _reshaped(self, axis: Axis, at: Dim) -> Iterable[tuple[Axis, Dim]]:
        """The axis to split, and the size of its inner part, if `axis = at` is half a reshape."""
        for other in sorted(dims.names(at) & self.axes, key=str):
            alone = dims.lift(other)
            if at == alone or {extent(axis), extent(other)} & {0, 1}:
                continue
            if at == alone % extent(axis):
                yield other, extent(axis)
            elif at % extent(other) == alone:
                yield axis, extent(other)

    def _replace(self, parts: Mapping[Axis, tuple[Axis, ...]]) -> None:
        """Put one other axis, or an outer and an inner one, in the place of each axis."""
        flat = {axis: row_major(new) for axis, new in parts.items()}

        def indices(axis: Axis, at: Dim) -> tuple[Dim, ...]:
            at, new = dims.substitute(at, flat), parts.get(axis, ())
            return (at // extent(new[1]), at % extent(new[1])) if len(new) == 2 else (at,)

        for read in (read for value in self.values for read in value.reads):
            pairs = zip(read.value.axes, read.index, strict=True)
            read.index = [part for axis, at in pairs for part in indices(axis, at)]
            read.guards = [dims.substitute(guard, flat) for guard in read.guards]
        for value in self.values:
            value.axes = [part for axis in value.axes for part in parts.get(axis, (axis,))]
            value.inner = [part for axis in value.inner for part in parts.get(axis, (axis,))]

    def _value(self, op: Op | Form, node: Node) -> Value:
        axes = self._new_axes(node.shape, fixed=op in _PRIVATE)
        point = [0 if extent(axis) == 1 else dims.lift(axis) for axis in axes]
        return Value(op, node, point, [a for a in axes if op in _PRIVATE or extent(a) != 1])

    def _read(self, node: Node, point: Sequence[Dim]) -> Read:
        value = self._of[beneath(node)]
        point = [0 if size == 1 else at for at, size in zip(point, node.shape, strict=True)]
        index, guards = indexing.trace(node, point, self.rename)
        sizes = zip(index, value.node.shape, strict=True)
        return Read(value, [at for at, size in sizes if value.op in _PRIVATE or size != 1], guards)

    def _in_memory(self, node: Node) -> Value:
        below = node
        while below.op is Op.RESHAPE:
            below = below.sources[0]
        value = self._of.get(below)
        return value if value and value.op in (*ROW_MAJOR, Op.SCAN) else self.dense(node)

    def _new_axes(
        self, shape: Iterable[Dim], *, fixed: bool = False, renamed: bool = False
    ) -> list[Axis]:
        sizes = shape if renamed else map(self.rename, shape)
        axes = [new_axis(f"a{n}", size) for n, size in zip(itertools.count(len(self.axes)), sizes)]
        self.axes.update(axes)
        self._fixed.update(axes if fixed else ())
        return axes
