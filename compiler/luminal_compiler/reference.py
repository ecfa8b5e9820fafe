"""Run the reference interpreter on a program, however large its caches and its weights are."""

from collections.abc import Sequence

from luminal.errors import InputError
from luminal.ir import caches, dims, interpreter
from luminal.ir import primitives as p
from luminal.ir.dtypes import Array
from luminal.ir.node import Node, intern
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
        program = small.rewritten(lambda _, node: _in_slabs(node))
    state: dict[str, Array] = {}
    try:
        return [interpreter.run(program, inputs, state, observe) for inputs in calls]
    except InputError:
        return None


def _in_slabs(node: Node) -> Node:
    """A wide product a few columns at a time, so that its weight is never whole as floats."""
    columns = node.shape[-1] if node.op is Op.SUM_REDUCE and node.rank == 2 else 0
    if not isinstance(columns, int) or columns < _WIDE:
        return node

    def joined(start: int, count: int) -> Node:
        if count <= _SLAB_COLUMNS:
            return _sliced(node, 1, start, count)
        left, right = count // 2, count - count // 2
        halves = (
            p.pad(joined(start, left), 1, 0, right),
            p.pad(joined(start + left, right), 1, left, 0),
        )
        return p.elementwise(Op.ADD, *halves)

    return joined(0, columns)


def _sliced(node: Node, axis: int, start: int, count: int) -> Node:
    """A slice of `node` that computes no more of what lies below than it needs."""
    shape = (*node.shape[:axis], count, *node.shape[axis + 1 :])
    if node.op is Op.EXPAND and node.sources[0].shape[axis] == 1:
        return p.expand(node.sources[0], shape)
    below = _axis_below(node, axis)
    if below is None:
        return p.slice(node, axis, start, count)
    sources = [_sliced(source, below, start, count) for source in node.sources]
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
