"""Axes, sizes and broadcasting."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim, Expr, Shape
from luminal.ir.node import Node
from luminal.ir.ops import Op

Axes: TypeAlias = "int | Sequence[int] | None"


def as_dim(value: Any) -> Dim:
    try:
        return value if isinstance(value, Expr) else operator.index(value)
    except TypeError:
        raise ShapeError(f"Expected an integer or a dynamic size, not {value!r}.") from None


def as_shape(sizes: Sequence[Dim | Sequence[Dim]]) -> Shape:
    """Sizes given one by one or as one sequence, as in `x.reshape(2, 3)` or `x.reshape((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], Sequence):
        sizes = sizes[0]
    return tuple(map(as_dim, sizes))


def axis_of(shape: Shape, dim: int, *, spare: int = 0) -> int:
    """`dim` counted from the front, among the axes of `shape` and `spare` new ones."""
    rank = len(shape) + spare
    if not isinstance(axis := as_dim(dim), int) or not -rank <= axis < rank:
        raise ShapeError(f"Shape {list(shape)} has no axis {dim}.")
    return axis % rank


def axes_of(shape: Shape, dim: Axes) -> tuple[int, ...]:
    """The axes that `dim` names, or all if it names none. A scalar takes 0 or -1 and has none."""
    listed = () if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    axes = [axis_of(shape, axis, spare=not shape) for axis in listed]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"{dim} names an axis of shape {list(shape)} twice.")
    return tuple(axes if axes and shape else range(len(shape)))


def resized(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with `sizes` in the place of `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def common_size(a: Dim, b: Dim) -> Dim | None:
    """One size for two that have to be equal, or None if they cannot be taken for equal.

    Two expressions over the same name, such as `n` and `min(n, 512)`, may well agree: the simpler
    one stands for both, and `conform` leaves a check for each call.
    """
    if a == b:
        return a
    if dims.names(a) & dims.names(b) and not (dims.at_most(a + 1, b) or dims.at_most(b + 1, a)):
        return min(a, b, key=lambda size: (len(str(size)), str(size)))
    return None


def conform(node: Node, axis: int, size: Dim) -> Node:
    """`node` with `size` as the size of `axis`; a call fails unless the two are equal."""
    return p.reshape(node, resized(node.shape, axis, size))


def is_unit(size: Dim) -> bool:
    """Whether `size` is 1, or can only otherwise be 0, as that of `x[:1]` on a dynamic axis."""
    return size == 1 if isinstance(size, int) else dims.at_most(size, 1)


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if is_unit(size) and result[axis] != 1:
                continue
            common = size if is_unit(result[axis]) else common_size(result[axis], size)
            if common is None:
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise ShapeError(
                    f"Shapes {listed} do not broadcast: {result[axis]} is not {size}, "
                    "and neither is 1."
                )
            result[axis] = common
    return tuple(result)


def broadcast(node: Node, shape: Shape) -> Node:
    pairs = zip(reversed(node.shape), reversed(shape), strict=False)
    if node.rank > len(shape) or any(
        not is_unit(a) and common_size(a, b) is None for a, b in pairs
    ):
        raise ShapeError(f"Shape {list(node.shape)} does not broadcast to {list(shape)}.")
    if node.op is Op.FULL and not dims.names(*node.shape):
        return p.full(shape, node.arg, node.dtype)
    node = p.reshape(node, (1,) * (len(shape) - node.rank) + node.shape)
    for axis, size in enumerate(shape):
        if node.shape[axis] != size:
            node = conform(node, axis, 1 if is_unit(node.shape[axis]) else size)
    return p.expand(node, shape)
