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
from luminal.ir.program import Program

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
    return replace(bundle, graphs={k: _restored(v, dtype) for k, v in bundle.graphs.items()})


def _restored(program: Program, dtype: DType) -> Program:
    new: dict[Node, Node] = {}
    for node in program.nodes:
        new[node] = p.with_sources(node, [new[source] for source in node.sources])
        if node.op is Op.SCAN:
            new[node] = p.with_results(new[node], [new[result] for result in node.arg.results])
        elif node.op is Op.CONSTANT and node.dtype.is_float and node.rank > 1:
            name, data = node.arg.name, node.arg.data
            if data.size >= _SMALLEST_WEIGHT:
                new[node] = p.cast(p.constant(stored_as(name, data, dtype), name), node.dtype)
    return replace(
        program,
        outputs={name: new[node] for name, node in program.outputs.items()},
        states={k: replace(state, update=new[state.update]) for k, state in program.states.items()},
    )
