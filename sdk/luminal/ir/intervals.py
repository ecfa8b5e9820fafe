"""The least and the greatest element of an integer tensor, in terms of the dynamic sizes.

An interval holds whatever the inputs are. A tensor has one only if nothing wrapped on the way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.node import Node
from luminal.ir.ops import VIEWS, Op

_LARGEST_CONSTANT = 1 << 16  # Elements. Anything larger is a weight, not an index.


class Interval(NamedTuple):
    low: Dim
    high: Dim

    @property
    def value(self) -> Dim | None:
        return self.low if self.low == self.high else None

    def within(self, low: Dim, high: Dim) -> bool:
        return dims.at_most(low, self.low) and dims.at_most(self.high, high)

    def times(self, factor: Dim) -> Interval | None:
        if dims.at_most(0, factor):
            return Interval(self.low * factor, self.high * factor)
        return Interval(self.high * factor, self.low * factor) if dims.at_most(factor, 0) else None


def interval(node: Node, sources: Sequence[Interval | None]) -> Interval | None:
    """The interval of `node`, given those of its sources. A bool counts as 0 or 1."""
    if node.dtype.is_float or (found := _unwrapped(node, sources)) is None:
        return None
    low, high = map(int, node.dtype.finite_range)
    return found if node.op is Op.IOTA or found.within(low, high) else None


def _unwrapped(node: Node, sources: Sequence[Interval | None]) -> Interval | None:
    match node.op, sources:
        case Op.FULL, _:
            return Interval(int(node.arg), int(node.arg))
        case Op.CONSTANT, _ if 0 < node.arg.data.size <= _LARGEST_CONSTANT:
            return Interval(int(node.arg.data.min()), int(node.arg.data.max()))
        case Op.IOTA, _:
            start, step = node.arg
            last = start + step * (node.shape[0] - 1)
            return Interval(start, last) if step > 0 else Interval(last, start)
        case Op.SORT, _:
            return Interval(0, node.shape[-1] - 1)
        case op, [x] if op in VIEWS and op is not Op.PAD:
            return x
        case Op.CAST | Op.CONTIGUOUS | Op.GATHER, [x, *_]:
            return x
        case Op.ADD, [Interval() as a, Interval() as b]:
            return Interval(a.low + b.low, a.high + b.high)
        case Op.MUL, [Interval() as a, Interval() as b]:
            if b.value is not None:
                return a.times(b.value)
            return None if a.value is None else b.times(a.value)
        case Op.MAX | Op.MIN, _ if any(sources):
            anything = Interval(*map(int, node.dtype.finite_range))
            ends = zip(*(source or anything for source in sources), strict=True)
            pick = dims.maximum if node.op is Op.MAX else dims.minimum
            return Interval(*(pick(a, b) for a, b in ends))
        case Op.LESS_THAN, [Interval() as a, Interval() as b]:
            if dims.at_most(a.high + 1, b.low):
                return Interval(1, 1)
            return Interval(0, 0) if dims.at_most(b.high, a.low) else None
    return None
