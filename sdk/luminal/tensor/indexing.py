"""`x[...]`, and its counterpart for writing. As in PyTorch, single indices are applied first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from luminal.errors import DTypeError, ShapeError, UnsupportedError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import Array, DType
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import as_tensor, where
from luminal.tensor.gathering import read, write
from luminal.tensor.joining import pad_axis, positions, spread
from luminal.tensor.movement import from_front
from luminal.tensor.promotion import Operand, as_array, is_tensor
from luminal.tensor.shapes import as_dim, axis_of, resized

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor

Item: TypeAlias = "Dim | slice | EllipsisType | Tensor | Array | Sequence[Any] | None"
Index: TypeAlias = "Item | tuple[Item, ...]"
Step: TypeAlias = "Dim | slice | Tensor | None"


@dataclass
class _Plan:
    """Steps that each take, drop or add one axis, and then one lookup along `axes`."""

    steps: list[tuple[int, Step]] = field(default_factory=list)
    axes: list[int] = field(default_factory=list)
    indices: list[Tensor] = field(default_factory=list)


def getitem(x: Tensor, index: Index) -> Tensor:
    plan = _plan(x, index)
    for axis, step in plan.steps:
        x = _take(x, axis, step)
    return read(x, plan.axes, plan.indices) if plan.axes else x


def index_put(x: Tensor, indices: Index, values: Operand, accumulate: bool = False) -> Tensor:
    """`x` after `x[indices] = values`, or after `+=` with repeats counted."""
    values = as_tensor(values, x, x.dtype)
    match indices if isinstance(indices, tuple) else (indices,):
        case (mask,) if is_tensor(mask) and mask.dtype is DType.BOOL:
            return _put_where(x, mask, values, accumulate)
    plan = _plan(x, indices)
    views = [x]
    for axis, step in plan.steps:
        views.append(_take(views[-1], axis, step))
    part = views.pop()
    if plan.axes:
        part = write(part, plan.axes, plan.indices, values, Op.ADD if accumulate else None)
    else:
        part = values.expand(part.shape) + part if accumulate else values.expand(part.shape)
    for axis, step in reversed(plan.steps):
        part = _put_back(views.pop(), axis, step, part)
    return part


def slice_scatter(
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: Dim | None = None,
    end: Dim | None = None,
    step: int = 1,
) -> Tensor:
    return index_put(x, (*[slice(None)] * axis_of(x.shape, dim), slice(start, end, step)), src)


def select_scatter(x: Tensor, src: Tensor, dim: int, index: Dim) -> Tensor:
    return index_put(x, (*[slice(None)] * axis_of(x.shape, dim), index), src)


def _plan(x: Tensor, index: Index) -> _Plan:
    given = index if isinstance(index, tuple) else (index,)
    items: list[Step | EllipsisType] = [step for item in given for step in _steps(x, item)]
    used = sum(item is not None and item is not ... for item in items)
    if used > x.ndim or sum(item is ... for item in items) > 1:
        raise ShapeError(f"Too many indices, or more than one '...', for shape {list(x.shape)}.")
    _check_masks(x, given, x.ndim - used)
    plan, source, axis = _Plan(), 0, 0
    for item in items:
        if isinstance(item, EllipsisType):
            source, axis = source + x.ndim - used, axis + x.ndim - used
            continue
        if is_tensor(item):
            item = _from_front(item, x.shape[source])
        if is_tensor(item) and item.ndim:
            plan.axes.append(axis)
            plan.indices.append(item)
            axis += 1
        else:
            plan.steps.append((axis, item))
            axis += item is None or isinstance(item, slice)
        source += item is not None
    return plan


def _steps(x: Tensor, item: Item) -> list[Step | EllipsisType]:
    """What `item` does to each axis that it covers."""
    if item is None or isinstance(item, slice | EllipsisType):
        return [item]
    if isinstance(item, bool) or (is_tensor(item) and item.dtype is DType.BOOL):
        raise UnsupportedError(
            "Indexing by a mask gives a shape that depends on data; use where() or masked_fill(), "
            "or give the mask as a NumPy array if it is fixed."
        )
    if is_tensor(item):
        return [item]
    if not isinstance(item, Sequence | np.ndarray):
        return [as_dim(item)]
    array = as_array(item) if np.size(item) else as_array(item, DType.INT64)
    return [x.graph.constant(part) for part in (array.nonzero() if _is_mask(array) else [array])]


def _is_mask(item: Item) -> bool:
    return isinstance(item, Sequence | np.ndarray) and np.asarray(item).dtype == bool


def _check_masks(x: Tensor, given: Sequence[Item], hidden: int) -> None:
    axis = 0
    for item in given:
        shape = np.asarray(item).shape if _is_mask(item) else None
        if shape is not None and shape != x.shape[axis : axis + len(shape)]:
            raise ShapeError(
                f"A mask of {list(shape)} does not fit {list(x.shape)} at axis {axis}."
            )
        axis += len(shape) if shape is not None else hidden if item is ... else item is not None


def _from_front(index: Tensor, size: Dim) -> Tensor:
    if not index.dtype.is_integer:
        raise DTypeError(f"An index must hold integers, not {index.dtype}; cast it with long().")
    if index.dtype.kind == "uint":
        return index
    return where(index < 0, index.long() + size, index.long())


def _span(size: Dim, item: slice) -> tuple[Dim, Dim, int]:
    """The start, count and step of a slice, which is cut to fit as in Python."""
    step = as_dim(1 if item.step is None else item.step)
    if not isinstance(step, int) or step == 0:
        raise ShapeError(f"A slice's step must be a fixed integer other than zero, not {step}.")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def within(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        bound, place = as_dim(bound), from_front(bound, size)
        # Each needless min or max hides from later steps which sizes are equal.
        place = place if dims.at_most(0, bound) else dims.maximum(place, low)
        return place if dims.at_most(bound, -1) else dims.minimum(place, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = within(item.start, first), within(item.stop, last)
    distance = stop - start if step > 0 else start - stop
    if start != first and stop != last:
        distance = dims.maximum(distance, 0)
    return start, dims.ceil_div(distance, abs(step)), step


def _take(x: Tensor, axis: int, step: Step) -> Tensor:
    if step is None:
        return x.unsqueeze(axis)
    if isinstance(step, slice):
        return x.wrap(p.slice(x.node, axis, *_span(x.shape[axis], step)))
    return read(x, [axis], [step]) if is_tensor(step) else x.select(axis, step)


def _put_back(x: Tensor, axis: int, step: Step, part: Tensor) -> Tensor:
    """`x` with `part` in the place that `_take` reads."""
    if step is None:
        return part.squeeze(axis)
    if is_tensor(step):
        return write(x, [axis], [step], part)
    size = x.shape[axis]
    if isinstance(step, slice):
        start, count, stride = _span(size, step)
    else:
        start, count, stride, part = from_front(step, size), 1, 1, part.unsqueeze(axis)
    if stride < 0:
        start, stride, part = start + stride * (count - 1), -stride, part.flip(axis)
    if count == 0 or (count, stride) == (size, 1):
        return x if count == 0 else part
    offset = positions(x, axis) - start
    inside = (offset >= 0) & (offset < count * stride)
    placed = pad_axis(spread(part, axis, stride), axis, start, size - start - count * stride)
    return where(inside & (offset.fmod(stride) == 0) if stride > 1 else inside, placed, x)


def _put_where(x: Tensor, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    if mask.shape != x.shape[: mask.ndim]:
        raise ShapeError(f"A mask of {list(mask.shape)} does not fit {list(x.shape)}.")
    rest = x.shape[mask.ndim :]
    if values.ndim > len(rest):
        if values.shape[0] != 1:
            raise UnsupportedError(
                "One value for each true element of a mask has a shape that depends on data; "
                "use where() with values in the shape of the tensor."
            )
        values = values.reshape(resized(values.shape, 0))
    values = values.expand(rest)
    return where(
        mask.reshape(mask.shape + (1,) * len(rest)), x + values if accumulate else values, x
    )
