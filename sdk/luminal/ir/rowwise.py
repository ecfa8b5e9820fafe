"""One rule for each primitive: if its sources keep rows apart, whether it does too, and how."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from luminal.ir import dims, elements, layouts
from luminal.ir.conditions import sizes_in
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import Scalar
from luminal.ir.intervals import Interval, interval
from luminal.ir.layouts import Layout, MixedError
from luminal.ir.node import Node
from luminal.ir.ops import POINTWISE, REDUCTIONS, Op, identity

_POSITION = "reads a row's position in the batch"
_ACROSS = "works across the batch"

# An operand that settles the result, whatever the other is.
_ABSORBING: dict[Op, Scalar] = {Op.MUL: 0, Op.AND: 0, Op.ADD: -math.inf}


@dataclass(frozen=True)
class Rowwise:
    """The claim that a row's part of a tensor is a function of that row's inputs alone.

    A row's part is the elements that belong to it along every axis of `layout`. With no such axis
    that is all of them. With two, as in attention's scores, the other elements may be anything.
    """

    layout: Layout
    shift: Dim = 0
    """What an index adds to that function, where a unit stands for its count in earlier rows."""
    interval: Interval | None = None
    constant: Scalar | None = None
    """The value of every element."""
    masked: Scalar | None = None
    """The value, set by a packing's mask, of every element that belongs to no row."""

    @property
    def outside(self) -> Scalar | None:
        return self.constant if self.masked is None else self.masked


def infer(node: Node, sources: Sequence[Rowwise], units: frozenset[Name]) -> Rowwise:
    """What holds for `node`. Raises `MixedError` if nothing can be shown to."""
    uniform = layouts.uniform(node.shape, units)
    if len(uniform) > len(units):  # Only a packing, with its two units, has masks for pairs.
        raise MixedError("pairs the elements of different rows")
    if dims.names(*sizes_in(node)[node.rank :]) & units:
        raise MixedError("reads the size of the batch")
    known = interval(node, [source.interval for source in sources])
    if known is not None and isinstance(known.value, int) and node.op is Op.LESS_THAN:
        return Rowwise(uniform, interval=known, constant=bool(known.value))
    result = _rule(node, sources, uniform, units)
    if result.shift != 0 and known is None:
        raise MixedError(_POSITION)
    return replace(result, interval=known)


def unshifted(*sources: Rowwise) -> None:
    if any(source.shift != 0 for source in sources):
        raise MixedError(_POSITION)


def _rule(
    node: Node, sources: Sequence[Rowwise], uniform: Layout, units: frozenset[Name]
) -> Rowwise:
    match node.op, node.arg, sources:
        case Op.FULL, value, _:
            return Rowwise(uniform, constant=value)
        case Op.CONSTANT, weight, _ if node.size == 1:
            return Rowwise({}, constant=weight.data.item())
        case Op.IOTA, (_, step), _ if uniform:
            return Rowwise({0: replace(uniform[0], inner=uniform[0].extent)}, step * node.shape[0])
        case Op.CONSTANT | Op.IOTA, _, _:
            return Rowwise({})
        case Op.RESHAPE, _, [x]:
            layout = layouts.reshaped(x.layout, node.sources[0].shape, uniform, node.shape)
            if len(layout) != len(x.layout):  # It is empty, and has lost or gained an axis.
                return Rowwise(layout)
            return replace(x, layout=layout)
        case Op.PERMUTE, order, [x]:
            return replace(x, layout=layouts.moved(x.layout, order))
        case Op.EXPAND, _, [x]:
            return replace(x, layout={**uniform, **x.layout})
        case Op.SLICE | Op.PAD | Op.WINDOW, (axis, *_), [x]:
            if axis in x.layout or uniform.keys() != x.layout.keys():
                raise MixedError(_ACROSS)
            return Rowwise(x.layout, x.shift) if node.op is Op.PAD else x
        case op, _, _ if op in POINTWISE:
            layout = layouts.common(x.layout for x in sources)
            constant = _fold(node, [x.constant for x in sources])
            masked = _masked(node, sources) if len(layout) == 2 else None
            return Rowwise(layout, _shift(node, sources, units), None, constant, masked)
        case op, axes, [x] if op in REDUCTIONS:
            return _reduce(node, x, axes)
        case Op.GATHER, _, [data, *indices]:
            return _gather(node, data, indices)
        case Op.SCATTER, _, [data, updates, *indices]:
            return _scatter(node, data, updates, indices)
        case Op.SORT, _, [x] if node.rank - 1 not in x.layout:
            unshifted(x)
            return Rowwise(x.layout)
    raise MixedError(_ACROSS)


def _shift(node: Node, sources: Sequence[Rowwise], units: frozenset[Name]) -> Dim:
    match node.op, sources:
        case Op.ADD | Op.CAST | Op.CONTIGUOUS, _:
            return dims.total(x.shift for x in sources)
        case Op.LESS_THAN | Op.EQUAL, [a, b] if a.shift == b.shift:
            return 0
        case Op.MUL, [a, b]:
            for index, scale in ((a, b), (b, a)):
                factor = None if scale.interval is None else scale.interval.value
                if factor is not None and scale.shift == 0 and not dims.names(factor) & units:
                    return index.shift * factor
    unshifted(*sources)
    return 0


def _fold(node: Node, values: Sequence[Scalar | None]) -> Scalar | None:
    if node.op is Op.SELECT and values[0] is not None:
        return values[1] if values[0] else values[2]
    if None in values:
        return None
    operands = [np.array(v, x.dtype.numpy) for v, x in zip(values, node.sources, strict=True)]
    with np.errstate(all="ignore"):
        result: Scalar = elements.apply(node.op, operands, node.dtype).item()
    return result


def _masked(node: Node, sources: Sequence[Rowwise]) -> Scalar | None:
    masked = [x.masked for x in sources]
    if all(value is None for value in masked):
        return None
    if (folded := _fold(node, [x.outside for x in sources])) is not None:
        return folded
    if node.op in _ABSORBING and _ABSORBING[node.op] in masked:
        return node.dtype.scalar(_ABSORBING[node.op])
    return masked[0] if node.op is Op.DIV and masked[0] == 0 else None


def _reduce(node: Node, x: Rowwise, axes: tuple[int, ...]) -> Rowwise:
    unshifted(x)
    kept = [axis for axis in range(node.sources[0].rank) if axis not in axes]
    layout = layouts.moved(x.layout, kept)
    neutral = x.masked == identity(REDUCTIONS[node.op], node.dtype)
    if len(layout) == len(x.layout):
        return Rowwise(layout, masked=x.masked if neutral else None)
    if not (layout and neutral):
        raise MixedError(_ACROSS)
    return Rowwise(layout)


def _gather(node: Node, data: Rowwise, indices: Sequence[Rowwise]) -> Rowwise:
    layout = _index_layout(node, data, indices)
    origins = [*[None] * node.sources[-1].rank, *range(len(indices), node.sources[0].rank)]
    return Rowwise({**layout, **layouts.moved(data.layout, origins)}, data.shift)


def _scatter(node: Node, data: Rowwise, updates: Rowwise, indices: Sequence[Rowwise]) -> Rowwise:
    unshifted(data, updates)
    layouts.common([_index_layout(node, data, indices), updates.layout])
    if not data.layout and not updates.layout:
        return Rowwise({})
    if len(data.layout) != 1 or len(updates.layout) != 1:
        raise MixedError(_ACROSS)
    ((axis, batch),) = data.layout.items()
    if axis < len(indices):
        return Rowwise({axis: replace(batch, inner=batch.extent)})
    (written,) = updates.layout.values()
    return Rowwise(layouts.common([data.layout, {axis: written}]))


def _index_layout(node: Node, data: Rowwise, indices: Sequence[Rowwise]) -> Layout:
    """The layout of `indices`, once it is sure that each row's stay within its part of `data`."""
    layout = layouts.common(index.layout for index in indices)
    for axis, index in enumerate(indices):
        size = node.sources[0].shape[axis]
        # Any row could come first or last. So an index that moves in step with its row, and
        # cannot leave the axis, cannot leave its row either.
        bounded = index.interval is not None and index.interval.within(0, size - 1)
        if axis not in data.layout:
            unshifted(index)
            if len(layout) == 2 and not bounded:
                raise MixedError("may index out of range between two sequences")
        elif not (index.shift == size and data.layout[axis].outermost and bounded):
            raise MixedError("may index into other rows")
    return layout
