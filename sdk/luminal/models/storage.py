"""The dtype in which weights are kept, which need not be the one that a model computes in."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from luminal.bundle import Bundle
from luminal.errors import UnsupportedError
from luminal.ir import primitives as p
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal.ir.ops import Op

Storage: TypeAlias = DType | Literal["q8", "q4"] | None
"""None keeps weights as they come."""

# A smaller constant is more likely a setting than a weight, and rounding it would save nothing.
_SMALLEST_WEIGHT = 1024


def stored_as(name: str | None, tensor: Array, dtype: DType | None) -> Array:
    if not DType.of(tensor.dtype).is_float:
        raise UnsupportedError(f"Weight {name!r} is quantised ({tensor.dtype}); use float weights.")
    if dtype is None or dtype.numpy == tensor.dtype:
        return tensor
    with np.errstate(over="ignore"):
        converted = tensor.astype(dtype.numpy)
    if np.isinf(converted).sum() > np.isinf(tensor).sum():
        raise UnsupportedError(f"Weight {name!r} overflows {dtype}; store it as bf16 or f32.")
    converted.flags.writeable = False
    return converted


def with_weights_as(bundle: Bundle, dtype: DType) -> Bundle:
    """Each float matrix is stored as `dtype`, and cast back where it is read."""

    def stored(_: Node, node: Node) -> Node:
        is_matrix = node.op is Op.CONSTANT and node.dtype.is_float and node.rank > 1
        if not is_matrix or node.arg.data.size < _SMALLEST_WEIGHT:
            return node
        name, data = node.arg.name, node.arg.data
        return p.cast(p.constant(stored_as(name, data, dtype), name), node.dtype)

    graphs = {name: x.rewritten(stored, into_loops=True) for name, x in bundle.graphs.items()}
    return replace(bundle, graphs=graphs)
