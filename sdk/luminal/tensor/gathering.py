"""Reading and writing at indices that are data. An index out of range fails the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from luminal.errors import GraphError, ShapeError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Shape
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import anchor, as_tensor, where
from luminal.tensor.joining import pad_axis, positions
from luminal.tensor.promotion import Operand
from luminal.tensor.shapes import axis_of, broadcast, broadcast_shapes, resized

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor

_COMBINERS = {"sum": Op.ADD, "mean": Op.ADD, "prod": Op.MUL, "amax": Op.MAX, "amin": Op.MIN}


def read(x: Tensor, axes: Sequence[int], indices: Sequence[Tensor]) -> Tensor:
    """`x` at `indices` along `axes`. The indices' shape takes the place of adjacent axes."""
    shape, nodes = _aligned(x, indices)
    found = x.wrap(p.gather(x.movedim(axes, range(len(axes))).node, nodes))
    return _moved(found, len(shape), 0, _landing(axes))


def write(
    x: Tensor,
    axes: Sequence[int],
    indices: Sequence[Tensor],
    values: Operand,
    combine: Op | None = None,
) -> Tensor:
    """`x` with `values` where `read` would look."""
    shape, nodes = _aligned(x, indices)
    data = x.movedim(axes, range(len(axes)))
    rest, landing = data.shape[len(axes) :], _landing(axes)
    updates = as_tensor(values, x, x.dtype).expand(*rest[:landing], *shape, *rest[landing:])
    if combine is not None and not (x.dtype.is_float or x.dtype.is_integer):
        combine = {Op.ADD: Op.MAX, Op.MUL: Op.MIN}.get(combine, combine)
    node = p.scatter(data.node, _moved(updates, len(shape), landing, 0).node, nodes, combine)
    return x.wrap(node).movedim(range(len(axes)), axes)


def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return read(x, [axis_of(x.shape, dim)], [index.flatten()])


def index_copy(x: Tensor, dim: int, index: Tensor, source: Operand) -> Tensor:
    return write(x, [axis_of(x.shape, dim)], [index.flatten()], source)


def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return write(x, [axis_of(x.shape, dim)], [index.flatten()], source, Op.ADD)


def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return read(x, range(x.ndim), _coordinates(x, dim, index))


def take_along_dim(x: Tensor, indices: Tensor, dim: int) -> Tensor:
    axis = axis_of(x.shape, dim)
    shape = broadcast_shapes(resized(x.shape, axis, 1), indices.shape)
    return gather(x.expand(resized(shape, axis, x.shape[axis])), axis, indices.expand(shape))


def scatter(x: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    """Of several values for one place, the last stays."""
    return _scatter(x, dim, index, src, None)


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    return _scatter(x, dim, index, src, Op.ADD)


def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, src: Operand, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce not in _COMBINERS:
        raise GraphError(f"reduce is {reduce!r}; use one of {', '.join(_COMBINERS)}.")
    combine = _COMBINERS[reduce]
    if not include_self:
        highest = -x.dtype.lowest if x.dtype.is_float else x.dtype.finite_range[1]
        neutral = {Op.ADD: 0, Op.MUL: 1, Op.MAX: x.dtype.lowest, Op.MIN: highest}[combine]
        x = scatter(x, dim, index, neutral)
    result = _scatter(x, dim, index, src, combine)
    if reduce != "mean":
        return result
    counts = scatter_add(x.graph.full(x.shape, int(include_self)), dim, index, 1).maximum(1)
    return (result / counts if x.dtype.is_float else result // counts).to(x.dtype)


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`x` with the elements of `source`, one after another, where `mask` is true."""
    mask = mask.expand(broadcast_shapes(x.shape, mask.shape))
    # The element in front serves the places before the first true one, even if there is no other.
    padded = pad_axis(source.flatten(), 0, 1, 0)
    return where(mask, read(padded, [0], [mask.flatten().cumsum(0).reshape_as(mask)]), x)


def _scatter(x: Tensor, dim: int, index: Tensor, src: Operand, combine: Op | None) -> Tensor:
    values = as_tensor(src, x, x.dtype)
    if values.ndim:
        _check_covers(values, index, None)
        for axis, size in enumerate(index.shape):
            values = values.narrow(axis, 0, size)
    return write(x, range(x.ndim), _coordinates(x, dim, index), values, combine)


def _coordinates(x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """`index` along `dim`, and each element's own position along the other axes."""
    along = axis_of(x.shape, dim)
    _check_covers(x, index, along)
    return [index if axis == along else positions(index, axis) for axis in range(x.ndim)]


def _check_covers(x: Tensor, index: Tensor, free: int | None) -> None:
    if x.ndim != index.ndim or any(
        axis != free and dims.at_most(x.shape[axis] + 1, size)
        for axis, size in enumerate(index.shape)
    ):
        raise ShapeError(
            f"An index of shape {list(index.shape)} does not fit {list(x.shape)}: it needs as "
            "many axes, and no longer ones."
        )


def _aligned(x: Tensor, indices: Sequence[Tensor]) -> tuple[Shape, list[Node]]:
    anchor(x, *indices)
    shape = broadcast_shapes(*(index.shape for index in indices))
    return shape, [broadcast(index.node, shape) for index in indices]


def _landing(axes: Sequence[int]) -> int:
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


def _moved(x: Tensor, count: int, source: int, destination: int) -> Tensor:
    return x.movedim(range(source, source + count), range(destination, destination + count))
