"""Reading and writing at indices. A negative index counts from the back."""

from collections.abc import Sequence

import numpy as np

from luminal.errors import ShapeError
from luminal.importers.onnx import folding
from luminal.importers.onnx.matching import matched
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.importers.onnx.operators.shapes import columns
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import where
from luminal.tensor.gathering import read, write
from luminal.tensor.joining import positions
from luminal.tensor.shapes import axis_of
from luminal.tensor.tensor import Tensor

_COMBINERS = {
    "none": None,
    "add": Op.ADD,
    "mean": Op.ADD,
    "mul": Op.MUL,
    "max": Op.MAX,
    "min": Op.MIN,
}


@lowers("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(x.shape, axis)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if (run := _run(indices)) is not None:  # A view costs nothing, and fuses with what follows.
        return x.narrow(axis, *run).reshape(*before, *indices.shape, *after)
    return read(x, [axis], [_from_front(indices, size)])


def _run(indices: Tensor) -> tuple[Dim, int] | None:
    """The first index and their number, if they are known and consecutive."""
    if (value := folding.known(indices)) is None or not value.size:
        return None
    first = value.item(0)
    if value.size == 1:
        return first, 1
    consecutive = value.dtype != object and first >= 0 and (np.diff(value.ravel()) == 1).all()
    return (first, value.size) if consecutive else None


@lowers("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_front(indices, x.size(axis)))


@lowers("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    for axis in range(batch_dims):
        indices = matched(indices, axis, x.size(axis))
    coordinates = _coordinates(indices, x.shape[batch_dims:])
    coordinates[:0] = [positions(coordinates[0], axis) for axis in range(batch_dims)]
    return read(x, range(len(coordinates)), coordinates)


@lowers("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    coordinates = [positions(indices, other) for other in range(x.ndim)]
    coordinates[axis] = _from_front(indices, x.size(axis))
    return _scatter(x, coordinates, updates, reduction)


@lowers("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if indices.size(-1) == 0:  # Each update is for the whole tensor.
        zeros = indices.new_zeros(indices.shape[:-1])
        return _scatter(x.unsqueeze(0), [zeros], updates, reduction).squeeze(0)
    return _scatter(x, _coordinates(indices, x.shape), updates, reduction)


def _scatter(x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    axes, combine = range(len(coordinates)), choose("reduction", reduction, _COMBINERS)
    if reduction != "mean":
        return write(x, axes, coordinates, updates, combine)
    wide = x.to(x.dtype.wide) if x.dtype.is_float else x.long()
    total = write(wide, axes, coordinates, updates, combine)
    count = write(wide.new_ones(x.shape), axes, coordinates, 1, combine)
    return (total / count if x.dtype.is_float else total // count).to(x.dtype)


@lowers("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    rows, steps = cache.graph.arange(cache.size(0)), cache.graph.arange(update.size(axis))
    places = steps if starts is None else matched(starts, 0, cache.size(0)).unsqueeze(1) + steps
    places = choose("mode", mode, {"linear": places, "circular": places % cache.size(axis)})
    values = matched(update, 0, cache.size(0)).movedim(axis, 1)
    written = write(cache.movedim(axis, 1), (0, 1), [rows.unsqueeze(1), places], values)
    return written.movedim(1, axis)


@lowers("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count = folding.size(depth)
    hot = _from_front(indices.long(), count).unsqueeze(-1) == indices.graph.arange(count)
    return where(hot.movedim(-1, axis), values[1], values[0])


@lowers("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    rows = x.movedim((batch_axis, time_axis), (0, 1))
    ends = matched(lengths, 0, rows.shape[0]).long().unsqueeze(1)
    steps = x.graph.arange(rows.shape[1])
    mirrored = where(steps < ends, ends - 1 - steps, steps)
    return read(rows, (0, 1), [positions(ends, 0), mirrored]).movedim(
        (0, 1), (batch_axis, time_axis)
    )


def _coordinates(indices: Tensor, shape: Sequence[Dim]) -> list[Tensor]:
    if dims.at_most(len(shape) + 1, indices.size(-1)):
        raise ShapeError(f"Indices of {list(indices.shape)} name more axes than {list(shape)} has.")
    return list(map(_from_front, columns(indices), shape))


def _from_front(index: Tensor, size: Dim) -> Tensor:
    if (value := folding.fixed(index)) is not None and value.min(initial=0) >= 0:
        return index
    # An index that is too low stays as it is, so that the error shows the caller's own number.
    index = index.long()
    return where((index < 0) & (index >= -size), index + size, index)
