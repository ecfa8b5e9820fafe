"""What the sizes of a node must satisfy for it to be safe to run.

A condition that is surely false is refused as the node is built. One that depends on dynamic sizes
becomes a guard of its program, and is checked at each call.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

from luminal.ir import dims
from luminal.ir.dims import Dim, Expr, Shape
from luminal.ir.node import Node
from luminal.ir.ops import Op

MAX_ELEMENTS = 2**56  # Leaves 64-bit arithmetic room for an element's bytes, and for sums.
Condition: TypeAlias = tuple[Dim, str]


def sizes_in(node: Node) -> Shape:
    """Every dim that `node` mentions."""
    match node.op:
        case Op.IOTA:
            return (*node.shape, node.arg[0])
        case Op.SLICE | Op.PAD:
            return (*node.shape, *node.arg[1:])
        case Op.SCAN:
            return (node.arg.count,)
    return node.shape


def conditions_of(node: Node) -> tuple[Condition, ...]:
    """Values that must not be negative for `node` to make sense, each with what is wrong if so.

    One may be evaluated only if those before it hold, and only in unbounded integers. Once all
    hold, every size of the node can be computed in wrapping 64-bit integers.
    """
    match node.op:
        case Op.RESHAPE | Op.SLICE | Op.PAD | Op.WINDOW:
            return _conditions(node.op, sizes_in(node), node.rank, node.sources[0].shape, node.arg)
        case Op.IOTA:
            return _conditions(node.op, sizes_in(node), node.rank, (), (*node.arg, node.dtype))
    return _conditions(node.op, sizes_in(node), node.rank, (), None)


@lru_cache(maxsize=1 << 14)  # The layers of a model repeat a few shapes.
def _conditions(
    op: Op, mentioned: Shape, rank: int, source: Shape, arg: object
) -> tuple[Condition, ...]:
    shape = mentioned[:rank]
    return (
        *(condition for size in mentioned for condition in computable(size)),
        *_addressable(op, mentioned if op is Op.SCAN else shape),
        *_in_range(op, list(shape), list(source), arg),
    )


def computable(size: Dim) -> Iterator[Condition]:
    """The conditions under which `size` has a value, and 64 bits are enough to find it."""
    for divisor in dims.divisors(size):
        yield divisor - 1, f"the size {size} divides by zero"
    for term in dims.intermediates(size) if isinstance(size, Expr) else ():
        for room in (MAX_ELEMENTS - term, MAX_ELEMENTS + term):
            if dims.bounds(room)[0] < 0:
                yield room, f"the size {size} overflows"


def _addressable(op: Op, shape: Shape) -> Iterator[Condition]:
    for size in shape:
        yield size, f"{op} would have the negative size {size}"
    # An empty axis does not excuse the others: strides multiply them all the same.
    extent = dims.product(size if dims.bounds(size)[0] > 0 else size + 1 for size in shape)
    yield MAX_ELEMENTS - extent, f"shape {list(shape)} has too many elements"


def _in_range(op: Op, shape: list[Dim], source: list[Dim], arg: Any) -> Iterator[Condition]:
    match op, arg:
        case Op.RESHAPE, _:
            excess = dims.product(shape) - dims.product(source)
            for value in (excess, -excess):
                yield value, f"{source} cannot be reshaped to {shape}"
        case Op.SLICE, (axis, start, step):
            last = start + step * (shape[axis] - 1)
            first, last = (start, last) if step > 0 else (last, start)
            fault = f"a slice of {shape[axis]} from {start} leaves axis {axis} of {source}"
            for value in (first, source[axis] - 1 - last):
                yield value if dims.at_most(0, value) else value * shape[axis], fault
            for value in (MAX_ELEMENTS - start, MAX_ELEMENTS + start):  # Even if it is empty.
                yield value, fault
        case Op.PAD, (_, before, after):
            for value in (before, after):
                yield value, f"the padding {value} is negative"
        case Op.WINDOW, _:
            yield shape[-1] - 1, "a window is empty"
        case Op.IOTA, (start, step, dtype):
            low, high = map(int, dtype.finite_range)
            for end in (start, start + step * dims.maximum(shape[0] - 1, 0)):
                for value in (end - low, high - end):
                    yield value, f"iota reaches {end}, which {dtype} cannot hold"
