"""Primitives on arrays, with no tensor API in between."""

import numpy as np

from luminal.ir import interpreter
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.program import Program


def compute(build, *arrays):
    """What `build` gives when it is handed one input node for each array."""
    inputs = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
    nodes = {name: p.input(name, x.shape, DType.of(x.dtype)) for name, x in inputs.items()}
    return interpreter.run(Program(nodes, {"y": build(*nodes.values())}), inputs)["y"]


def elementwise(op, *arrays):
    return compute(lambda *nodes: p.elementwise(op, *nodes), *arrays)
