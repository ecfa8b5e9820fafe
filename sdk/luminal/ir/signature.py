"""What a program takes and gives, and whether a call fits it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from luminal.errors import InputError
from luminal.ir import dims
from luminal.ir.dtypes import Array
from luminal.ir.node import Node
from luminal.ir.packing import Packing
from luminal.ir.program import Program


def bind(program: Program, inputs: Mapping[str, Array]) -> dict[str, int]:
    """The dynamic sizes that `inputs` show, once it is sure that the program can take them."""
    _check_kinds(program, inputs)
    sizes = {}
    for binding in program.bindings:
        name, found = binding.name, inputs[binding.input].shape[binding.axis]
        sizes[name.name] = size = (found - binding.offset) // binding.scale
        if not name.low <= size <= name.bounds[1]:
            raise InputError(
                f"Axis {binding.axis} of input {binding.input!r} has size {found}, which makes "
                f"{name.name!r} {size}; keep that within {name.low}..{name.high}."
            )
    if fault := broken_guard(program, sizes):
        raise InputError(f"The graph cannot run with {_listed(sizes)}: {fault}.")
    for input_name, node in program.inputs.items():
        shape = [dims.evaluate(size, sizes) for size in node.shape]
        if list(inputs[input_name].shape) != shape:
            here = "" if shape == list(node.shape) else f", which is {shape} for {_listed(sizes)}"
            raise InputError(
                f"Input {input_name!r} has the shape {list(inputs[input_name].shape)}; "
                f"it must be {list(node.shape)}{here}."
            )
    if program.packing is not None:
        _check_offsets(program.packing, inputs[program.packing.offsets.arg], sizes)
    return sizes


def broken_guard(program: Program, sizes: Mapping[str, int]) -> str | None:
    """What is wrong with `sizes`, which are within their ranges, if anything is."""
    for value, fault in program.guards.items():
        if dims.evaluate(value, sizes) < 0:
            return fault
    return None


def describe(program: Program) -> dict[str, Any]:
    """The signature as JSON. In a shape, a dynamic size is the text of its expression."""

    def tensors(nodes: Mapping[str, Node]) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "dtype": node.dtype.value,
                "shape": [size if isinstance(size, int) else str(size) for size in node.shape],
            }
            for name, node in nodes.items()
        ]

    names = [binding.name for binding in program.bindings]
    return {
        "inputs": tensors(program.inputs),
        "outputs": tensors(program.outputs),
        "sizes": {name.name: {"min": name.low, "max": name.bounds[1]} for name in names},
    }


def _check_kinds(program: Program, inputs: Mapping[str, Array]) -> None:
    for name in inputs:
        if name not in program.inputs:
            raise InputError(f"Unknown input {name!r}; the graph takes {list(program.inputs)}.")
    for name, node in program.inputs.items():
        if name not in inputs:
            raise InputError(f"Input {name!r} is missing; the graph takes {list(program.inputs)}.")
        value = inputs[name]
        if not isinstance(value, np.ndarray | np.generic):
            raise InputError(f"Input {name!r} is a {type(value).__name__}; pass a NumPy array.")
        if value.dtype != node.dtype.numpy:
            raise InputError(f"Input {name!r} is {value.dtype}; convert it to {node.dtype}.")
        if value.ndim != node.rank:
            raise InputError(
                f"Input {name!r} has the shape {list(value.shape)}; it must be {list(node.shape)}."
            )


def _check_offsets(packing: Packing, offsets: Array, sizes: Mapping[str, int]) -> None:
    name, tokens = packing.offsets.arg, dims.evaluate(packing.tokens, sizes)
    if offsets[0] != 0 or offsets[-1] != tokens:
        raise InputError(
            f"Input {name!r} runs from {offsets[0]} to {offsets[-1]}; "
            f"it must run from 0 to the number of tokens, {tokens}."
        )
    lengths = np.subtract(offsets[1:], offsets[:-1], dtype=np.int64)
    if lengths.min(initial=1) < 1:
        raise InputError(f"Input {name!r} must rise strictly: every sequence needs a token.")
    if lengths.max(initial=0) > packing.longest:
        raise InputError(
            f"Sequence {lengths.argmax()} has {lengths.max()} tokens; "
            f"the limit is {packing.longest}."
        )


def _listed(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
