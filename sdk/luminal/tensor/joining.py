"""Putting tensors side by side, and cutting them apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.tensor.arithmetic import promoted, where
from luminal.tensor.promotion import result_type
from luminal.tensor.shapes import axis_of, common_size, resized

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor


def positions(x: Tensor, axis: int) -> Tensor:
    """Each element's index along `axis`, in a shape that broadcasts against `x`."""
    size = x.shape[axis]
    return x.wrap(p.iota(size)).reshape(resized((1,) * x.ndim, axis, size))


def pad_axis(x: Tensor, axis: int, before: Dim, after: Dim, value: float = 0) -> Tensor:
    """`value` on both sides of `axis`. A negative amount cuts instead."""
    size, low, high = x.shape[axis], dims.maximum(before, 0), dims.maximum(after, 0)
    padded = x.wrap(p.pad(x.node, axis, low, high))
    if value != 0 and padded.shape != x.shape:
        index = positions(padded, axis)
        padded = padded.masked_fill(~((index >= low) & (index < low + size)), value)
    return padded.wrap(p.slice(padded.node, axis, low - before, before + size + after))


def spread(x: Tensor, axis: int, step: int) -> Tensor:
    """`step - 1` zeros after each element along `axis`."""
    if step == 1:
        return x
    return pad_axis(x.unsqueeze(axis + 1), axis + 1, 0, step - 1).flatten(axis, axis + 1)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if not tensors:
        raise ShapeError("There is nothing to join; give at least one tensor.")
    parts = promoted(result_type(*tensors), *tensors)
    parts = [part for part in parts if part.shape != (0,)] or parts
    first = parts[0]
    axis = axis_of(first.shape, dim)
    for part in parts:
        pairs = zip(resized(first.shape, axis), resized(part.shape, axis), strict=False)
        if part.ndim != first.ndim or any(common_size(a, b) is None for a, b in pairs):
            raise ShapeError(
                f"Shapes {list(first.shape)} and {list(part.shape)} cannot be joined along axis "
                f"{dim}: their other axes differ."
            )
    return _joined([part for part in parts if part.shape[axis] != 0] or [first], axis)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def split(x: Tensor, sizes: Dim | Sequence[Dim], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of the given sizes, or of one size with a shorter last piece."""
    total = x.size(dim)
    if not isinstance(sizes, Sequence):
        count = _piece_count(x, dim, _divided(x, dim, sizes)) if total != 0 else 1
        sizes = [*[sizes] * (count - 1), total - sizes * (count - 1)]
    if common_size(dims.total(sizes), total) is None:
        raise ShapeError(f"Sizes {list(sizes)} do not add up to axis {dim} of {list(x.shape)}.")
    starts = accumulate(sizes, initial=0)
    return tuple(x.narrow(dim, start, size) for start, size in zip(starts, sizes, strict=False))


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    total, size = x.size(dim), _divided(x, dim, chunks)
    if isinstance(total, int) and total:
        return split(x, size, dim)
    return split(x, [*[size] * (chunks - 1), total - size * (chunks - 1)], dim)


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.select(dim, index) for index in range(_piece_count(x, dim, x.size(dim))))


def roll(x: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    if dims is None:
        return roll(x.flatten(), shifts, 0).reshape(x.shape)
    amounts, axes = ([n] if isinstance(n, int) else n for n in (shifts, dims))
    if len(amounts) != len(axes):
        raise ShapeError(f"Shifts {shifts} and axes {dims} differ in number.")
    for shift, dim in zip(amounts, axes, strict=True):
        if (size := x.size(dim)) != 0:
            x = cat(split(x, [size - shift % size, shift % size], dim)[::-1], dim)
    return x


def tril(x: Tensor, diagonal: Dim = 0) -> Tensor:
    return x.masked_fill(_columns(x) > _rows(x) + diagonal, 0)


def triu(x: Tensor, diagonal: Dim = 0) -> Tensor:
    return x.masked_fill(_columns(x) < _rows(x) + diagonal, 0)


def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix's diagonal, or the matrix with a vector as its diagonal."""
    if x.ndim == 2:
        return x.diagonal(diagonal)
    if x.ndim != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not {list(x.shape)}.")
    row = pad_axis(x, 0, max(diagonal, 0), max(-diagonal, 0))
    square = row.expand(*row.shape, *row.shape)
    return square.masked_fill(_columns(square) != _rows(square) + diagonal, 0)


def _rows(x: Tensor) -> Tensor:
    return positions(x, axis_of(x.shape, -2))


def _columns(x: Tensor) -> Tensor:
    return positions(x, axis_of(x.shape, -1))


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Halving keeps the expression shallow however many parts there are."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    left, right = _joined(parts[:middle], axis), _joined(parts[middle:], axis)
    seam = left.shape[axis]
    left, right = pad_axis(left, axis, 0, right.shape[axis]), pad_axis(right, axis, seam, 0)
    return where(positions(left, axis) < seam, left, right)


def _divided(x: Tensor, dim: int, divisor: Dim) -> Dim:
    if dims.at_most(divisor, 0):
        raise ShapeError(f"Axis {dim} of {list(x.shape)} cannot be divided by {divisor}.")
    return dims.ceil_div(x.size(dim), divisor)


def _piece_count(x: Tensor, dim: int, count: Dim) -> int:
    if not isinstance(count, int):
        raise ShapeError(
            f"Axis {dim} of {list(x.shape)} is dynamic, so the number of its pieces is unknown; "
            "list their sizes, or loop with Graph.scan()."
        )
    return count
