"""Follow a chain of view nodes down to the value beneath it, as one index map."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from luminal.ir import dims
from luminal.ir.dims import Dim, Shape
from luminal.ir.node import Node
from luminal.ir.ops import VIEWS, Op
from luminal_compiler.terms import Axis, new_axis


def trace(
    node: Node, point: Sequence[Dim], rename: Callable[[Dim], Dim]
) -> tuple[list[Dim], list[Dim]]:
    """Where `point` of `node` lies in `beneath(node)`, and the guards that say that it does."""
    index = list(point)
    guards: list[Dim] = []
    while node.op in VIEWS:
        source = tuple(map(rename, node.sources[0].shape))
        match node.op, node.arg:
            case Op.RESHAPE, _:
                shape = tuple(map(rename, node.shape))
                index = _reshape(index, shape, source)
                if dims.product(shape) != dims.product(source):
                    # The two sizes agree at run time, but their axes need not if both are empty.
                    guards.append(dims.product(source) - 1)
            case Op.PERMUTE, order:
                index = [index[order.index(axis)] for axis in range(len(order))]
            case Op.EXPAND, _:
                index = [0 if size == 1 else at for at, size in zip(index, source, strict=True)]
            case Op.SLICE, (axis, start, step):
                index[axis] = rename(start) + step * index[axis]
            case Op.PAD, (axis, before, _):
                index[axis] -= rename(before)
                guards += [index[axis], source[axis] - 1 - index[axis]]
            case Op.WINDOW, (axis, step, dilation):
                within = index.pop()
                index[axis] = step * index[axis] + dilation * within
        node = node.sources[0]
    return index, [guard for guard in guards if not dims.at_most(0, guard)]


def trace_all(node: Node) -> tuple[list[Axis], list[Dim], list[Dim]]:
    """New axes for `node`, and the same for any point of them."""
    axes = [new_axis(f"axis {n}", size) for n, size in enumerate(node.shape)]
    point = [0 if size == 1 else dims.lift(a) for a, size in zip(axes, node.shape, strict=True)]
    return axes, *trace(node, point, lambda size: size)


def _reshape(point: Sequence[Dim], shape: Shape, source: Shape) -> list[Dim]:
    index: list[Dim] = [0] * len(source)
    for ours, theirs in _groups(shape, source):
        flat: Dim = 0
        for axis in ours:
            flat = flat * shape[axis] + point[axis]
        for axis in reversed(theirs[1:]):
            flat, index[axis] = flat // source[axis], flat % source[axis]
        if theirs:
            index[theirs[0]] = flat
    return index


@lru_cache(maxsize=4096)
def _groups(shape: Shape, source: Shape) -> tuple[tuple[list[int], list[int]], ...]:
    """The shortest runs of axes on either side that hold the same elements."""

    def runs(ours: list[int], theirs: list[int]) -> Iterator[tuple[list[int], list[int]]]:
        while ours or theirs:
            ends = {
                dims.product(source[a] for a in theirs[:j]): j for j in range(len(theirs), 0, -1)
            }
            sizes = ((dims.product(shape[a] for a in ours[:i]), i) for i in range(1, len(ours)))
            whole = len(ours), len(theirs)
            i, j = next(((i, ends[size]) for size, i in sizes if size in ends), whole)
            yield ours[:i], theirs[:j]
            ours, theirs = ours[i:], theirs[j:]

    real = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (shape, source))
    return tuple(runs(*real))
