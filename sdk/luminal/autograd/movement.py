"""Derivatives of views and gathers: each element's gradient goes back to where it was read."""

from functools import reduce

from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.tensor.gathering import write
from luminal.tensor.joining import pad_axis, spread
from luminal.tensor.tensor import Tensor

_MOST_SHIFTS = 16


def expand(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    grown = [axis for axis, size in enumerate(x.shape) if size != y.shape[axis]]
    return [g.sum(grown, keepdim=True)]


def sliced(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    axis, start, step = y.node.arg
    if step < 0:
        g, start, step = g.flip(axis), start + step * (y.shape[axis] - 1), -step
    return [_placed(spread(g, axis, step), axis, start, x.shape[axis])]


def pad(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    axis, before, _ = y.node.arg
    return [g.wrap(p.slice(g.node, axis, before, x.shape[axis]))]


def window(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    axis, step, dilation = y.node.arg
    count, size, length = y.shape[axis], y.shape[-1], x.shape[axis]
    if isinstance(size, int) and size <= step and dilation == 1:  # No two windows overlap.
        runs = pad_axis(g.movedim(-1, axis + 1), axis + 1, 0, step - size)
        return [_placed(runs.flatten(axis, axis + 1), axis, 0, length)]
    if isinstance(size, int) and size <= _MOST_SHIFTS:
        taps = (spread(tap, axis, step) for tap in g.unbind(-1))
        shifted = (_placed(tap, axis, n * dilation, length) for n, tap in enumerate(taps))
        return [reduce(Tensor.add, shifted)]
    places = x.graph.arange(count).unsqueeze(1) * step + x.graph.arange(size) * dilation
    return [write(x.new_zeros(x.shape), [axis], [places], g.movedim(-1, axis + 1), Op.ADD)]


def gather(g: Tensor, y: Tensor, x: Tensor, *indices: Tensor) -> list[Tensor]:
    zeros = p.full(x.shape, 0, x.dtype)
    return [g.wrap(p.scatter(zeros, g.node, [index.node for index in indices], Op.ADD))]


def is_sparse(node: Node) -> bool:
    """Whether `node` adds updates to zeros, as the gradient of a gather does."""
    if node.op is not Op.SCATTER or node.arg is not Op.ADD:
        return False
    return node.sources[0] is p.full(node.shape, 0, node.dtype)


def _placed(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    """`x` from `start` on, among zeros along an axis of `length`."""
    return pad_axis(x, axis, start, length - start - x.shape[axis])
