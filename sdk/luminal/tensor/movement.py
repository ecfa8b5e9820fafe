"""Views: the same elements under other indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim, Shape
from luminal.tensor.shapes import (
    Axes,
    as_dim,
    as_shape,
    axes_of,
    axis_of,
    broadcast,
    is_unit,
    resized,
)

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor


def reshape(x: Tensor, *shape: Dim | Sequence[Dim]) -> Tensor:
    return x.wrap(p.reshape(x.node, _inferred(as_shape(shape), x.shape)))


def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    return reshape(x, other.shape)


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = x.shape or (1,)
    start, stop = axis_of(shape, start_dim), axis_of(shape, end_dim) + 1
    if start >= stop:
        raise ShapeError(f"Cannot flatten {list(shape)} from axis {start_dim} back to {end_dim}.")
    return reshape(x, *shape[:start], dims.product(shape[start:stop]), *shape[stop:])


def unflatten(x: Tensor, dim: int, sizes: Sequence[Dim]) -> Tensor:
    axis = axis_of(x.shape, dim)
    return reshape(x, resized(x.shape, axis, *_inferred(as_shape(sizes), (x.shape[axis],))))


def squeeze(x: Tensor, dim: Axes = None) -> Tensor:
    """Drop axes of size 1. An axis that may be longer stays, whatever its size in a call."""
    dropped = [axis for axis in axes_of(x.shape, dim) if is_unit(x.shape[axis])]
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    axis = axis_of(x.shape, dim, spare=1)
    return reshape(x, *x.shape[:axis], 1, *x.shape[axis:])


def permute(x: Tensor, *order: int | Sequence[int]) -> Tensor:
    axes = cast(tuple[int, ...], as_shape(order))
    return x.wrap(p.permute(x.node, [axis_of(x.shape, axis) for axis in axes]))


def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = (axis_of(x.shape or (1,), dim) for dim in (dim0, dim1))
    return permute(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def t(x: Tensor) -> Tensor:
    if x.ndim > 2:
        raise ShapeError(f"t() takes at most two axes, not {list(x.shape)}; use transpose().")
    return transpose(x, 0, -1)


def movedim(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    sources, destinations = axes_of(x.shape, source), axes_of(x.shape, destination)
    if len(sources) != len(destinations):
        raise ShapeError(f"Cannot move axes {source} to {destination}: their numbers differ.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute(x, order)


def expand(x: Tensor, *shape: Dim | Sequence[Dim]) -> Tensor:
    """Broadcast to `shape`, in which -1 keeps a size."""
    sizes = as_shape(shape)
    kept = (
        x.shape[axis] if size == -1 and axis >= 0 else size
        for axis, size in enumerate(sizes, x.ndim - len(sizes))
    )
    return x.wrap(broadcast(x.node, tuple(kept)))


def expand_as(x: Tensor, other: Tensor) -> Tensor:
    return expand(x, other.shape)


def repeat(x: Tensor, *repeats: Dim | Sequence[Dim]) -> Tensor:
    counts = as_shape(repeats)
    if len(counts) < x.ndim:
        raise ShapeError(f"Repeats {list(counts)} do not cover the axes of {list(x.shape)}.")
    x = reshape(x, (1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts):
        if count != 1:
            copies = expand(unsqueeze(x, axis), resized(x.shape, axis, count, x.shape[axis]))
            x = flatten(copies, axis, axis + 1)
    return x


def tile(x: Tensor, *repeats: Dim | Sequence[Dim]) -> Tensor:
    counts = as_shape(repeats)
    return repeat(x, (1,) * (x.ndim - len(counts)) + counts)


def repeat_interleave(x: Tensor, repeats: Dim, dim: int | None = None) -> Tensor:
    x, axis = (flatten(x), 0) if dim is None else (x, axis_of(x.shape, dim))
    copies = expand(unsqueeze(x, axis + 1), resized(x.shape, axis, x.shape[axis], repeats))
    return flatten(copies, axis, axis + 1)


def narrow(x: Tensor, dim: int, start: Dim, length: Dim) -> Tensor:
    axis = axis_of(x.shape, dim)
    return x.wrap(p.slice(x.node, axis, from_front(start, x.shape[axis]), as_dim(length)))


def select(x: Tensor, dim: int, index: Dim) -> Tensor:
    axis = axis_of(x.shape, dim)
    return squeeze(narrow(x, axis, index, 1), axis)


def flip(x: Tensor, *dims: int | Sequence[int]) -> Tensor:
    listed = cast(tuple[int, ...], as_shape(dims))
    for axis in axes_of(x.shape, listed) if listed else ():
        x = x.wrap(p.slice(x.node, axis, x.shape[axis] - 1, x.shape[axis], -1))
    return x


def unfold(x: Tensor, dimension: int, size: Dim, step: int) -> Tensor:
    axis = axis_of(x.shape, dimension)
    if dims.at_most(x.shape[axis] + 1, size):
        raise ShapeError(f"A window of {size} does not fit axis {axis} of {list(x.shape)}.")
    return x.wrap(p.window(x.node, axis, size, step))


def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = movedim(x, (dim1, dim2), (-2, -1))
    rows, columns = x.shape[-2:]
    down, right = max(-offset, 0), max(offset, 0)
    count = dims.maximum(dims.minimum(rows - down, columns - right), 0)
    if not isinstance(columns, int):
        steps = x.graph.arange(count)
        return x[..., steps + down, steps + right]
    flat = flatten(x, -2).node
    return x.wrap(p.slice(flat, flat.rank - 1, down * columns + right, count, columns + 1))


def contiguous(x: Tensor, *, barrier: bool = False) -> Tensor:
    """`x` itself, since the compiler picks layouts. Nothing is fused across a `barrier`."""
    return x.wrap(p.contiguous(x.node)) if barrier else x


def from_front(index: Dim, size: Dim) -> Dim:
    """`index` counted from the front, where a negative one counts from the back."""
    index = as_dim(index)
    return index + size * dims.minimum(dims.maximum(-index, 0), 1)


def _inferred(shape: Shape, source: Shape) -> Shape:
    """`shape` with its -1 worked out, so that it holds as many elements as `source`."""
    total, known = dims.product(source), dims.product(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known != 0:
        exact = dims.exact_quotient(total, known)
        missing = total // known if exact is None else exact
        result = tuple(missing if size == -1 else size for size in shape)
    else:
        result = shape
    excess = dims.product(result) - total
    if -1 in result or (isinstance(excess, int) and excess):
        raise ShapeError(f"Shape {list(source)} cannot be reshaped to {list(shape)}.")
    return result
