"""Constants: read them as arrays, and pack them in the order in which kernels will read them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from luminal.ir import dims, elements, primitives
from luminal.ir.dims import Dim
from luminal.ir.dtypes import Array
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal_compiler.terms import Axis, Form, Term, View, extent, new_axis

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_SLAB_BYTES = 8 << 20


@dataclass(frozen=True)
class Packed:
    """A constant with its axes in `order`.

    With `lanes`, the last of them is cut into blocks of that many, and the blocks go outermost:
    `[n // lanes][k][n % lanes]`. Every register tile can read this one layout in a straight line.
    """

    node: Node
    order: tuple[int, ...]
    lanes: int | None = None
    run: int = 1
    """This many neighbours along the axis before the last lie together, as one word of a lane."""

    @property
    def depth(self) -> Dim:
        return self.node.shape[self.order[-2]] if len(self.order) > 1 else 1

    @property
    def nbytes(self) -> int:
        *outer, last = np.atleast_1d(self.node.arg.data.transpose(self.order)).shape
        return math.prod([*outer, last + -last % (self.lanes or 1), self.node.dtype.itemsize])

    def offset(self, index: Sequence[Dim]) -> Dim:
        point = [(index[axis], self.node.shape[axis]) for axis in self.order]
        if self.lanes:
            last, _ = point.pop()
            point = [(last // self.lanes, 0), *point, (last % self.lanes, self.lanes)]
        offset: Dim = 0
        for at, size in point:
            offset = offset * size + at
        return offset

    def slabs(self) -> Iterator[Array]:
        """The packed data in pieces, so that no second copy of a large weight is ever held."""
        data = np.atleast_1d(self.node.arg.data.transpose(self.order))
        if not self.lanes:
            rows = max(1, _SLAB_BYTES * len(data) // max(data.nbytes, 1))
            yield from (data[start : start + rows] for start in range(0, len(data), rows))
            return
        for start in range(0, data.shape[-1], self.lanes):
            block = data[..., start : start + self.lanes]
            padded = np.zeros((*block.shape[:-1], self.lanes), data.dtype)
            padded[..., : block.shape[-1]] = block
            yield padded.reshape(-1, self.run, self.lanes).swapaxes(1, 2)


def packing(
    node: Node, index: Sequence[Dim], vector: Axis | None, depth: Sequence[Axis], lanes: int
) -> Packed:
    """The layout that suits reading `node` at `index`, within any dot over `depth`."""
    loops = [*(axis for axis in depth if axis != vector), vector]

    def rank(place: int) -> int:
        return max(
            (n for n, axis in enumerate(loops) if axis in dims.names(index[place])), default=-1
        )

    order = tuple(sorted(range(node.rank), key=rank))
    if vector is None or not depth or vector in depth or not order:
        return Packed(node, order)
    start = index[order[-1]] - dims.lift(vector)
    aligned = vector not in dims.names(start) and start % lanes == 0
    return Packed(node, order, lanes if aligned else None)


def natural(node: Node) -> Packed:
    return Packed(node, tuple(range(node.rank)))


def write(path: Path, weights: Iterable[Packed]) -> dict[Packed, int]:
    """Write each weight once, in order. Returns their offsets.

    Linux can map what was written in whole huge pages as huge pages, which kernels read faster.
    """
    offsets: dict[Packed, int] = {}
    pending = bytearray()
    with path.open("wb") as file:
        for weight in dict.fromkeys(weights):
            offsets[weight] = file.tell() + len(pending)
            for slab in weight.slabs():
                pending += np.ascontiguousarray(slab).reshape(-1).view(np.uint8).data
                if whole := len(pending) - len(pending) % _HUGE_PAGE:
                    file.write(pending[:whole])
                    del pending[:whole]
            pending += bytes(-len(pending) % _ALIGNMENT)
        file.write(pending + bytes(_ALIGNMENT))  # An empty file cannot be mapped.
    return offsets


def is_constant(term: Term) -> bool:
    return term.op is Form.SOURCE and term.arg.op is Op.CONSTANT


def is_plain(term: Term) -> bool:
    """Whether `term` is a scalar, or a whole constant with nothing but its axes renamed."""
    if term.op is not Form.VIEW or not is_constant(term.operands[0]) or term.arg.guards:
        return term.op is Op.FULL
    pairs = [(axis, dims.as_name(at)) for axis, at in term.arg.index if extent(axis) != 1]
    same_sizes = all(name is not None and name.high == axis.high for axis, name in pairs)
    return same_sizes and len(pairs) == len(term.axes) == len({name for _, name in pairs})


def values(term: Term, axes: Sequence[Axis]) -> Array:
    """The data of a plain term, with one dimension for each of `axes`: 1 if it lacks that axis."""
    if term.op is Op.FULL:
        return np.full([1] * len(axes), term.arg, term.dtype.numpy)
    own = [dims.as_name(at) for axis, at in term.arg.index if extent(axis) != 1]
    data = term.operands[0].arg.arg.data.squeeze()
    data = data.transpose([own.index(axis) for axis in axes if axis in own])
    return np.expand_dims(data, [place for place, axis in enumerate(axes) if axis not in own])


def fold(op: Op, operands: Sequence[Term], axes: tuple[Axis, ...]) -> Term:
    """`op` on plain terms, as a new constant."""
    dtype = operands[0].dtype
    arrays = np.broadcast_arrays(*(values(operand, axes) for operand in operands))
    data = np.asarray(elements.apply(op, arrays, dtype))
    if not axes:
        return Term(Op.FULL, (), (), dtype, data.item())
    own = tuple(new_axis(f"w{place}", extent(axis)) for place, axis in enumerate(axes))
    source = Term(Form.SOURCE, (), own, dtype, primitives.constant(data))
    index = tuple(zip(own, map(dims.lift, axes), strict=True))
    return Term(Form.VIEW, (source,), axes, dtype, View(index, ()))
