"""Run the reference interpreter on a program, however large its caches and its weights are."""

from collections.abc import Callable, Sequence
from functools import partial

from luminal.errors import InputError
from luminal.ir import caches, dims, interpreter
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import Array
from luminal.ir.node import Node, intern, toposort
from luminal.ir.ops import POINTWISE, Op
from luminal.ir.program import Program
from luminal_compiler.trials import Tensors

_SLAB_COLUMNS, _WIDE = 256, 2048


def interpret(
    program: Program, calls: Sequence[Tensors], observe: interpreter.Observer | None = None
) -> list[dict[str, Array]] | None:
    """The outputs of calls in a row. None if it refuses one."""
    if program.paging is not None:
        used = 1 + max(int(inputs["pages"].max()) for inputs in calls)
        small = caches.resized(program, min(max(used, 1), caches.capacity(program)))
        program = small.rewritten(_frugal)
    state: dict[str, Array] = {}
    try:
        return [interpreter.run(program, inputs, state, observe) for inputs in calls]
    except InputError:
        return None


def _frugal(_: Node, node: Node) -> Node:
    """`node`, spelled so that no large weight is ever whole as floats."""
    if node.op is Op.GATHER and len(node.sources) == 2 and node.sources[1].rank == 1:
        table, index = node.sources
        if all(below.op is not Op.INPUT for below in toposort([table])):
            return _part(table, 0, index.shape[0], partial(_gathered, index))
    columns = node.shape[-1] if node.op is Op.SUM_REDUCE and node.rank == 2 else 0
    return _in_slabs(node, 0, columns) if isinstance(columns, int) and columns >= _WIDE else node


def _in_slabs(node: Node, start: int, count: int) -> Node:
    if count <= _SLAB_COLUMNS:
        return _part(node, 1, count, partial(p.slice, start=start, count=count))
    left, right = count // 2, count - count // 2
    first, second = _in_slabs(node, start, left), _in_slabs(node, start + left, right)
    return p.elementwise(Op.ADD, p.pad(first, 1, 0, right), p.pad(second, 1, left, 0))


def _gathered(index: Node, node: Node, axis: int) -> Node:
    order = [axis, *range(1, axis), 0, *range(axis + 1, node.rank)] if axis else range(node.rank)
    return p.permute(p.gather(p.permute(node, order), [index]), order)


def _part(node: Node, axis: int, count: Dim, pick: Callable[[Node, int], Node]) -> Node:
    """`pick(node, axis)`, which leaves `count` of that axis, done as far down as it can be."""
    shape = (*node.shape[:axis], count, *node.shape[axis + 1 :])
    if node.op is Op.EXPAND and node.sources[0].shape[axis] == 1:
        return p.expand(node.sources[0], shape)
    below = _axis_below(node, axis)
    if below is None:
        return pick(node, axis)
    sources = [_part(source, below, count, pick) for source in node.sources]
    return intern(node.op, sources, shape, node.dtype, node.arg)


def _axis_below(node: Node, axis: int) -> int | None:
    """The axis of its sources that `axis` is, if `node` keeps its elements apart."""
    if node.op in POINTWISE or node.op is Op.EXPAND:
        return axis
    if node.op is Op.SUM_REDUCE:
        return [n for n in range(node.sources[0].rank) if n not in node.arg][axis]
    for n, size in enumerate(node.sources[0].shape if node.op is Op.RESHAPE else ()):
        before = dims.product(node.sources[0].shape[:n])
        if (before, size) == (dims.product(node.shape[:axis]), node.shape[axis]):
            return n
    return None
