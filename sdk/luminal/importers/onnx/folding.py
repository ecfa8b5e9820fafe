"""Shape arithmetic: the values of small tensors that follow from constants and dynamic sizes.

This works on primitives, so every operator that can be lowered can also be folded. A value is a
plain array, or an array of objects if any element depends on a dynamic size.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from luminal.errors import ShapeError, UnsupportedError
from luminal.graph import Graph
from luminal.importers.onnx import symbols
from luminal.ir import dims, interpreter, primitives
from luminal.ir.conditions import sizes_in
from luminal.ir.dims import Dim
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node, postorder
from luminal.ir.ops import POINTWISE, REDUCTIONS, VIEWS, Op, identity
from luminal.tensor.joining import stack
from luminal.tensor.tensor import Tensor

_EVALUATED = 1 << 14  # Elements. Anything larger is a weight, which the compiler folds.
_REPLACED = 64  # Elements. A longer range is worth more to the compiler as a formula.

_values: WeakKeyDictionary[Node, Array | None] = WeakKeyDictionary()


class NotFixedError(UnsupportedError):
    """A value that decides a shape is not known until the graph is called."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__("A shape depends on data.")
        self.tensor = tensor


def known(x: Tensor) -> Array | None:
    def pending(node: Node) -> Sequence[Node]:
        return node.sources if node not in _values and _at_most(node, _EVALUATED) else ()

    for node in postorder([x.node], pending):
        if node not in _values:
            _values[node] = _evaluate(node) if _at_most(node, _EVALUATED) else None
    return _values[x.node]


def fixed(x: Tensor) -> Array | None:
    """The value of `x`, if it is the same in every call."""
    value = known(x)
    return None if value is None or value.dtype == object else value


def folded(x: Tensor) -> Tensor:
    """`x` in its plainest form. One size out of a shape then no longer depends on the others."""
    if x.node.op is Op.FULL or not _at_most(x.node, _REPLACED) or (value := known(x)) is None:
        return x
    if value.dtype == object:
        return (
            x if x.dtype.is_float else from_sizes(x.graph, value.flat).reshape(x.shape).to(x.dtype)
        )
    if len({element.tobytes() for element in value.flat}) == 1:
        return x.wrap(primitives.full(x.shape, value.item(0), x.dtype))
    return x if x.node.op is Op.CONSTANT else x.graph.constant(value)


def from_sizes(graph: Graph, values: Sequence[Dim] | np.flatiter[Array]) -> Tensor:
    listed = list(values)
    if not dims.names(*listed):
        return graph.constant(listed, DType.INT64)
    vector = stack([graph.full((), size, DType.INT64) for size in listed])
    _values[vector.node] = np.array(listed, object)
    return vector


def sizes(given: Tensor | Sequence[int]) -> list[Dim]:
    """The elements of an input, or of the attribute that it was in an older opset."""
    if not isinstance(given, Tensor):
        return list(given)
    if (value := known(given.long())) is None:
        raise NotFixedError(given)
    return list(value.ravel().tolist())


def size(given: Tensor | int) -> Dim:
    found = sizes(given) if isinstance(given, Tensor) else [given]
    if len(found) != 1:
        raise ShapeError(f"Expected one number, not {found}.")
    return found[0]


def integers(given: Tensor | Sequence[int]) -> list[int]:
    return [int(number) for number in _numbers(given)]


def integer(given: Tensor | int) -> int:
    return integers(given.reshape(1))[0] if isinstance(given, Tensor) else given


def floats(given: Tensor | Sequence[float]) -> list[float]:
    return [float(number) for number in _numbers(given)]


def _numbers(given: Tensor | Sequence[float]) -> Sequence[float]:
    if not isinstance(given, Tensor):
        return given
    if (value := fixed(given)) is None:
        raise NotFixedError(given)
    return list(value.flat)


def _at_most(node: Node, limit: int) -> bool:
    return not dims.names(*node.shape) and dims.bounds(node.size)[1] <= limit


def _evaluate(node: Node) -> Array | None:
    operands = [value for source in node.sources if (value := _values[source]) is not None]
    if len(operands) < len(node.sources) or node.op in (Op.INPUT, Op.PARAMETER, Op.SCAN):
        return None
    symbolic = [operand.dtype == object for operand in operands]
    if dims.names(*sizes_in(node)):
        if node.op is not Op.IOTA:
            return None
        start, step = node.arg
        return np.array([start + step * i for i in range(dims.bounds(node.size)[1])], object)
    if not any(symbolic[_moved_operands(node) :]):
        if node.op is Op.SCATTER and any(symbolic):
            operands[0] = operands[0].astype(object)
        given = dict(zip(node.sources, operands, strict=True))
        return _plain(interpreter.evaluate([node], given, {})[0], node.dtype)
    try:
        return _plain(_compute(node, operands), node.dtype)
    except symbols.UnknownError:
        return None


def _moved_operands(node: Node) -> int:
    """How many of the first operands are only copied, which the interpreter can do to objects."""
    if node.op is Op.SCATTER:
        return 2 if node.arg is None else 0
    return node.op is Op.GATHER or node.op in VIEWS - {Op.WINDOW}


def _compute(node: Node, operands: Sequence[Array]) -> Array:
    given = node.sources[-1].dtype
    objects = [operand.astype(object) for operand in operands]
    if node.op in POINTWISE:
        function = symbols.function(node.op, given, node.dtype)
        return np.asarray(np.frompyfunc(function, len(objects), 1)(*objects), object)
    if node.op in REDUCTIONS:
        combine = REDUCTIONS[node.op]
        pairwise = np.frompyfunc(symbols.function(combine, given, given), 2, 1, identity=None)
        start = identity(combine, given)
        return np.asarray(pairwise.reduce(objects[0], node.arg, initial=start), object)
    raise symbols.UnknownError


def _plain(value: Array, dtype: DType) -> Array:
    if value.dtype == object and not any(map(symbols.is_symbolic, value.flat)):
        return value.astype(dtype.numpy)
    return value
