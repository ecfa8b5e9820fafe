"""One checked constructor for each primitive. Nothing here broadcasts or promotes.

A node that these functions return is safe to run once its `conditions` hold.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from luminal.errors import DTypeError, GraphError, ShapeError
from luminal.ir import dims
from luminal.ir.conditions import conditions_of
from luminal.ir.dims import LARGEST_DIM, Dim, Expr, Name, Shape
from luminal.ir.dtypes import Array, DType, Scalar
from luminal.ir.node import Loop, Node, Weight, intern, toposort
from luminal.ir.ops import ELEMENTWISE, REDUCTIONS, Op

MAX_RANK = 16
SCATTER_COMBINERS = (None, Op.ADD, Op.MUL, Op.MAX, Op.MIN)


def input(name: str, shape: Shape, dtype: DType) -> Node:
    """A value that the caller, or a state, supplies. `arg` is its name."""
    return _node(Op.INPUT, (), shape, dtype, name)


def parameter(key: int, shape: Shape, dtype: DType) -> Node:
    """A value that a scan supplies to its body. `arg` is `key`, which tells parameters apart."""
    return _node(Op.PARAMETER, (), shape, dtype, key)


def constant(data: Array, name: str | None = None) -> Node:
    """`arg` is a `Weight`. The data is not copied, so it may be a memory map."""
    return _node(Op.CONSTANT, (), data.shape, DType.of(data.dtype), Weight(data, name))


def full(shape: Shape, value: Scalar, dtype: DType) -> Node:
    """`arg` is the value of every element."""
    return _node(Op.FULL, (), shape, dtype, dtype.scalar(value))


def iota(count: Dim, start: Dim = 0, step: int = 1, dtype: DType = DType.INT64) -> Node:
    """`start + step * i` for each `i` below `count`; also how a size becomes data.

    `arg` is `(start, step)`.
    """
    if dtype not in (DType.INT32, DType.INT64):
        raise DTypeError(f"iota makes int32 or int64, not {dtype}; cast its result.")
    if abs(step) > dtype.finite_range[1]:
        raise ShapeError(f"iota has the step {step}, which {dtype} cannot hold.")
    return _node(Op.IOTA, (), (count,), dtype, (start, step))


def reshape(x: Node, shape: Shape) -> Node:
    """The same elements in row-major order."""
    if shape == x.shape:
        return x
    node = _node(Op.RESHAPE, (x,), shape, x.dtype)
    excess = node.size - x.size
    plain = all(isinstance(factor, Name) for factor in dims.factors(excess))
    if plain and len({c > 0 for _, c in dims.terms(excess)}) == 1:  # Only 0 elements would fit.
        raise ShapeError(f"Invalid shape: {list(x.shape)} cannot be reshaped to {list(shape)}.")
    return node


def permute(x: Node, order: Sequence[int]) -> Node:
    """Axis `i` of the result is axis `order[i]` of `x`. `arg` is `order`."""
    if sorted(order) != list(range(x.rank)):
        raise ShapeError(f"{list(order)} is not an order of the axes of shape {list(x.shape)}.")
    if list(order) == sorted(order):
        return x
    return _node(Op.PERMUTE, (x,), tuple(x.shape[axis] for axis in order), x.dtype, tuple(order))


def expand(x: Node, shape: Shape) -> Node:
    """Repeat axes of size 1. The rank stays."""
    pairs = zip(x.shape, shape, strict=False)
    if len(shape) != x.rank or any(old not in (1, new) for old, new in pairs):
        raise ShapeError(f"Cannot expand {list(x.shape)} to {list(shape)}: only a 1 may grow.")
    return x if shape == x.shape else _node(Op.EXPAND, (x,), shape, x.dtype)


def slice(x: Node, axis: int, start: Dim, count: Dim, step: int = 1) -> Node:
    """`count` elements along `axis`, all within `x`. `arg` is `(axis, start, step)`."""
    _check_axis(x, axis)
    if not 1 <= abs(step) <= LARGEST_DIM:
        raise ShapeError(f"A slice's step must be non-zero and within ±{LARGEST_DIM}, not {step}.")
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    return _node(Op.SLICE, (x,), _resized(x, axis, count), x.dtype, (axis, start, step))


def pad(x: Node, axis: int, before: Dim, after: Dim) -> Node:
    """Zeros on both sides of `axis`. `arg` is `(axis, before, after)`."""
    _check_axis(x, axis)
    if before == 0 and after == 0:
        return x
    shape = _resized(x, axis, before + x.shape[axis] + after)
    return _node(Op.PAD, (x,), shape, x.dtype, (axis, before, after))


def window(x: Node, axis: int, size: Dim, step: int = 1, dilation: int = 1) -> Node:
    """Sliding windows: `axis` counts them, and a new last axis runs through each.

    `arg` is `(axis, step, dilation)`.
    """
    _check_axis(x, axis)
    if not (1 <= step <= LARGEST_DIM and 1 <= dilation <= LARGEST_DIM):
        raise ShapeError(
            f"A window's step and dilation must be within 1..{LARGEST_DIM}, not {step}, {dilation}."
        )
    count = (x.shape[axis] - dilation * (size - 1) - 1) // step + 1
    shape = (*_resized(x, axis, count), size)
    return _node(Op.WINDOW, (x,), shape, x.dtype, (axis, step, dilation))


def elementwise(op: Op, *operands: Node) -> Node:
    """A row of `ELEMENTWISE`."""
    row = ELEMENTWISE[op]
    if len(operands) != row.arity:
        raise GraphError(f"{op} takes {row.arity} operands, not {len(operands)}.")
    _check_shapes(op, operands)
    _check_dtypes(op, operands, op)
    first = operands[0]
    return _node(op, operands, first.shape, DType.BOOL if row.compares else first.dtype)


def with_number(op: Op, x: Node, number: Scalar) -> Node:
    return elementwise(op, x, full(x.shape, number, x.dtype))


def cast(x: Node, dtype: DType) -> Node:
    """Floats become integers toward zero and saturating, with NaN as 0. Integers wrap."""
    return x if dtype is x.dtype else _node(Op.CAST, (x,), x.shape, dtype)


def select(condition: Node, if_true: Node, if_false: Node) -> Node:
    if condition.dtype is not DType.BOOL:
        raise DTypeError(f"select needs a bool condition, not {condition.dtype}; cast it.")
    _check_shapes(Op.SELECT, (condition, if_true, if_false))
    _check_dtypes(Op.SELECT, (if_true, if_false))
    return _node(Op.SELECT, (condition, if_true, if_false), if_true.shape, if_true.dtype)


def contiguous(x: Node) -> Node:
    """`x`, held in memory: nothing is fused across it."""
    return _node(Op.CONTIGUOUS, (x,), x.shape, x.dtype)


def reduce(op: Op, x: Node, axes: Sequence[int]) -> Node:
    """A row of `REDUCTIONS`, which removes `axes`. `arg` is the sorted axes.

    Floats accumulate in at least 32 bits, in any order, and a product directly under a sum need
    not be rounded first.
    """
    for axis in axes:
        _check_axis(x, axis)
    if len(set(axes)) != len(axes):
        raise ShapeError(f"{op} names an axis twice in {list(axes)}.")
    _check_dtypes(op, (x,), REDUCTIONS[op])
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return _node(op, (x,), shape, x.dtype, tuple(sorted(axes))) if axes else x


def gather(data: Node, indices: Sequence[Node]) -> Node:
    """NumPy's `data[i, j, ...]`, for index tensors of one shape.

    An index that is negative or too large fails the call.
    """
    return _node(Op.GATHER, (data, *indices), _indexed(Op.GATHER, data, indices), data.dtype)


def scatter(data: Node, updates: Node, indices: Sequence[Node], combine: Op | None = None) -> Node:
    """`data` after `data[i, j, ...] = updates`, one index after another in row-major order.

    `arg` is `combine`, which merges an update with what is there; `None` overwrites.
    """
    if combine not in SCATTER_COMBINERS:
        raise GraphError(f"scatter cannot combine with {combine}; use add, mul, max or min.")
    shape = _indexed(Op.SCATTER, data, indices)
    if updates.shape != shape:
        raise ShapeError(f"scatter needs updates of {list(shape)}, not {list(updates.shape)}.")
    _check_dtypes(Op.SCATTER, (data, updates), combine)
    return _node(Op.SCATTER, (data, updates, *indices), data.shape, data.dtype, combine)


def sort(x: Node, *, descending: bool = False) -> Node:
    """The int64 indices that sort the last axis. Ties keep their order and NaN is greatest.

    `arg` is `descending`.
    """
    _check_axis(x, max(x.rank - 1, 0))
    return _node(Op.SORT, (x,), x.shape, DType.INT64, descending)


def scan(loop: Loop, sources: Sequence[Node]) -> Node:
    """Run `loop`, which is `arg`. The node has no value of its own: read it with `result`."""
    types = [((), DType.INT64), *((node.shape, node.dtype) for node in sources)]
    if [(node.shape, node.dtype) for node in loop.parameters] != types:
        raise ShapeError(f"A scan of {list(sources)} cannot feed {list(loop.parameters)}.")
    if not 0 <= loop.carried <= min(len(sources), len(loop.results)):
        raise GraphError(f"A scan cannot carry {loop.carried} values: it lacks that many.")
    for before, after in zip(sources[: loop.carried], loop.results, strict=False):
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            raise ShapeError(f"A scan's step turns {before} into {after}; they must be alike.")
    declared = {node for node in loop.parameters if node.op is Op.PARAMETER}
    used = {node for node in toposort(loop.results) if node.op in (Op.PARAMETER, Op.INPUT)}
    if len(declared) != len(loop.parameters) or not used <= declared:
        raise GraphError("A scan's body must read distinct parameters of its own, and no input.")
    if any(node.op is Op.SCAN for node in (*sources, *loop.results)):
        raise GraphError("A scan has no value of its own; take one of its results.")
    return _checked(intern(Op.SCAN, sources, (), DType.BOOL, loop))


def result(scanned: Node, index: int) -> Node:
    """The last value of a carried result, or all values of a stacked one. `arg` is `index`."""
    if scanned.op is not Op.SCAN or not 0 <= index < len(scanned.arg.results):
        raise GraphError(f"{scanned} has no result {index}.")
    loop: Loop = scanned.arg
    node = loop.results[index]
    shape = node.shape if index < loop.carried else (loop.count, *node.shape)
    return _checked(intern(Op.RESULT, (scanned,), shape, node.dtype, index))


def with_sources(node: Node, sources: Sequence[Node]) -> Node:
    """`node` over other sources of the same shapes and dtypes."""
    assert [(s.shape, s.dtype) for s in sources] == [(s.shape, s.dtype) for s in node.sources]
    return intern(node.op, sources, node.shape, node.dtype, node.arg)


def rewritten(
    roots: Sequence[Node], change: Callable[[Node, Node], Node], *, into_loops: bool = False
) -> list[Node]:
    """`roots`, once each node under them is `change(it, it over its new sources)`."""
    new: dict[Node, Node] = {}
    for old in toposort(roots, into_loops=into_loops):
        sources = tuple(new[source] for source in old.sources)
        node = old if sources == old.sources else with_sources(old, sources)
        if into_loops and old.op is Op.SCAN:
            results = tuple(new[result] for result in old.arg.results)
            node = node if results == old.arg.results else with_results(node, results)
        new[old] = change(old, node)
    return [new[root] for root in roots]


def with_results(scanned: Node, results: Sequence[Node]) -> Node:
    """A scan whose body computes the same results another way."""
    return scan(replace(scanned.arg, results=tuple(results)), scanned.sources)


def _node(op: Op, sources: Sequence[Node], shape: Shape, dtype: DType, arg: object = None) -> Node:
    if any(source.op is Op.SCAN for source in sources):
        raise GraphError("A scan has no value of its own; take one of its results.")
    # A NumPy integer equals an int, so it would be interned in its place, and later wrap.
    shape = tuple(size if isinstance(size, Expr) else operator.index(size) for size in shape)
    return _checked(intern(op, sources, shape, dtype, arg))


def _checked(node: Node) -> Node:
    if node.rank > MAX_RANK:
        raise ShapeError(f"A tensor has {node.rank} axes; the limit is {MAX_RANK}.")
    if node.op not in ELEMENTWISE:  # Their shape is that of their sources, which were checked.
        for value, fault in conditions_of(node):
            if dims.bounds(value)[1] < 0:
                raise ShapeError(f"Invalid shape: {fault}.")
    return node


def _resized(x: Node, axis: int, size: Dim) -> Shape:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _indexed(op: Op, data: Node, indices: Sequence[Node]) -> Shape:
    if not 1 <= len(indices) <= data.rank:
        raise ShapeError(f"{op} got {len(indices)} indices for shape {list(data.shape)}.")
    _check_shapes(op, indices)
    for index in indices:
        if not index.dtype.is_integer:
            raise DTypeError(f"{op} needs integer indices, not {index.dtype}; cast them.")
    return (*indices[0].shape, *data.shape[len(indices) :])


def _check_axis(x: Node, axis: int) -> None:
    if not 0 <= axis < x.rank:
        raise ShapeError(f"Shape {list(x.shape)} has no axis {axis}.")


def _check_shapes(op: Op, operands: Sequence[Node]) -> None:
    if len({node.shape for node in operands}) > 1:
        shapes = " and ".join(str(list(node.shape)) for node in operands)
        raise ShapeError(f"{op} needs operands of one shape, not {shapes}.")


def _check_dtypes(op: Op, operands: Sequence[Node], row: Op | None = None) -> None:
    if len({node.dtype for node in operands}) > 1:
        found = " and ".join(node.dtype for node in operands)
        raise DTypeError(f"{op} needs operands of one dtype, not {found}; cast one.")
    if row is not None and operands[0].dtype.kind not in ELEMENTWISE[row].kinds:
        raise DTypeError(f"{op} does not take {operands[0].dtype}; cast its operand.")
