"""Store a float32 weight in 16 bits where that changes none of its values.

Many checkpoints were trained in 16 bits and saved in 32. A step of generation waits for memory, so
it gains by the bytes that it need not read. The arithmetic stays in float32.
"""

from collections.abc import Sequence

import numpy as np

from luminal.ir import primitives as p
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal_compiler.precision.narrowing import Contraction

_CHUNK = 1 << 16


def with_halved_weights(roots: Sequence[Node]) -> list[Node]:
    """Nodes with the values of `roots`."""
    halves: dict[Node, Node | None] = {}

    def halved(_: Node, node: Node) -> Node:
        found = Contraction.find(node)
        if found is None or (weight := found.weight.base).op is not Op.CONSTANT:
            return node
        if weight not in halves:
            halves[weight] = _half(weight.arg.data)
        half = halves[weight]
        return node if half is None else found.with_weight(half)

    return p.rewritten(roots, halved)


def _half(data: Array) -> Node | None:
    for dtype in (DType.BFLOAT16, DType.FLOAT16):
        if _holds(dtype, data):
            return p.constant(data.astype(dtype.numpy))
    return None


def _holds(dtype: DType, data: Array) -> bool:
    """In chunks, so that a weight which needs all its bits is hardly read."""
    chunks = np.array_split(data, min(-(-data.size // _CHUNK), len(data)))
    with np.errstate(over="ignore"):
        return all(np.array_equal(x.astype(dtype.numpy).astype(x.dtype), x) for x in chunks)
