"""Operators that only move elements."""

from collections.abc import Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

from luminal.errors import GraphError, ShapeError, UnsupportedError
from luminal.importers.onnx import folding
from luminal.importers.onnx.matching import common_shape, fitted, matched, simplest
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.importers.onnx.schemas import Value
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.node import Node
from luminal.tensor.joining import cat
from luminal.tensor.shapes import axis_of
from luminal.tensor.tensor import Tensor

Listed: TypeAlias = Tensor | Sequence[int]

_columns: WeakKeyDictionary[Node, list[Node]] = WeakKeyDictionary()


@lowers("Identity")
def identity(x: Value) -> Value:
    return x


@lowers("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | float | None = None, training: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training is not None and ((mode := folding.fixed(training)) is None or mode.any()):
        raise UnsupportedError("It may be in training mode; export the model for inference.")
    return x, x.graph.full(x.shape, True)


@lowers("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = enumerate(folding.sizes(shape))
    return x.reshape(
        [x.size(axis) if size == 0 and not allowzero else size for axis, size in sizes]
    )


@lowers("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    cut = axis if axis == x.ndim else axis_of(x.shape, axis)
    return x.reshape(dims.product(x.shape[:cut]), dims.product(x.shape[cut:]))


@lowers("Squeeze")
def squeeze(x: Tensor, axes: Listed | None = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    dropped = {axis_of(x.shape, axis) for axis in folding.integers(axes)}
    for axis in dropped:
        x = matched(x, axis, 1)
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@lowers("Unsqueeze")
def unsqueeze(x: Tensor, axes: Listed) -> Tensor:
    listed, shape = folding.integers(axes), list(x.shape)
    for axis in sorted(axis_of(x.shape, axis, spare=len(listed)) for axis in listed):
        shape.insert(axis, 1)
    return x.reshape(shape)


@lowers("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.T if perm is None else x.permute(perm)


@lowers("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = tuple(folding.sizes(shape))
    if any(dims.at_most(size, -1) for size in wanted):
        raise ShapeError(f"Its shape {list(wanted)} has a negative size.")
    common = common_shape(wanted, x.shape)
    fitted(x.graph.zeros(wanted), common)
    return fitted(x, common).expand(common)


@lowers("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return x.repeat(folding.sizes(repeats))


@lowers("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    kept = [x for x in parts if x.shape != (0,)] or [parts[0]]
    for other in set(range(kept[0].ndim)) - {axis_of(kept[0].shape, axis)}:
        size = simplest([x.size(other) for x in kept])
        kept = [matched(x, other, size) for x in kept]
    joined = cat(kept, axis)
    if all(x.size(-1) == 1 for x in kept) and joined.size(-1) != 1:
        _columns[joined.node] = [x.node for x in kept]
    return joined


def columns(x: Tensor) -> Sequence[Tensor]:
    """`x.unbind(-1)`. Index vectors that were only just joined stay apart, as batching needs."""
    if x.node not in _columns:
        return x.unbind(-1)
    return [x.wrap(node).squeeze(-1) for node in _columns[x.node]]


@lowers("Split")
def split(
    x: Tensor, split: Listed | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    if split is not None:
        sizes = folding.sizes(split)
        return matched(x, axis, dims.total(sizes)).split(sizes, axis)
    count, total = num_outputs or outputs, x.size(axis)
    if count != outputs:
        raise GraphError(f"It splits into {count} parts, but has {outputs} outputs.")
    size = dims.ceil_div(total, count)
    return x.split([*[size] * (count - 1), total - size * (count - 1)], axis)


@lowers("Slice")
def sliced(
    x: Tensor, starts: Listed, ends: Listed, axes: Listed | None = None, steps: Listed | None = None
) -> Tensor:
    first, last = folding.sizes(starts), folding.sizes(ends)
    listed = range(len(first)) if axes is None else folding.integers(axes)
    strides = [1] * len(first) if steps is None else folding.integers(steps)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(listed, first, last, strides, strict=True):
        size = x.size(axis)
        if step < 0 and isinstance(start, int) and start < -1:  # Python would give nothing.
            start = dims.maximum(size + start, 0)
        stride = max(-dims.LARGEST_DIM, min(step, dims.LARGEST_DIM))
        index[axis] = slice(_bound(start, size), _bound(end, size), stride)
    return x[tuple(index)]


def _bound(bound: Dim, size: Dim) -> Dim:
    """Exporters write "to the end" as the greatest integer, which would overflow a size."""
    if isinstance(bound, int) and abs(bound) >= dims.LARGEST_DIM:
        return size if bound > 0 else -size - 1
    return bound


@lowers("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    inner = choose("mode", mode, {"DCR": 3, "CRD": 1})
    cells = x.unflatten(1, [-1 if axis == inner else blocksize for axis in (1, 2, 3)])
    return cells.movedim(inner, 1).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)


@lowers("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    cells = x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize)).permute(0, 1, 3, 5, 2, 4)
    return cells.movedim(1, choose("mode", mode, {"DCR": 3, "CRD": 1})).flatten(1, 3)
