"""The checks between a caller's arrays and native code, which trusts its sizes completely."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from luminal_executors.errors import BadInputError

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Size: TypeAlias = int | str | Sequence[Any]
"""A number, the name of a dynamic size, or `[operator, *operands]`."""

_OPERATORS: Mapping[str, Callable[..., int]] = {
    "+": lambda *values: sum(values),
    "*": lambda *values: math.prod(values),
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


def evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    if isinstance(size, int):
        return size
    if isinstance(size, str):
        return sizes[size]
    return _OPERATORS[size[0]](*(evaluate(operand, sizes) for operand in size[1:]))


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # Only a caller who already has it can use such a model.

        assert np.dtype(name) == ml_dtypes.bfloat16  # Importing it teaches NumPy the name.
    return np.dtype(name)


@dataclass(frozen=True)
class Binding:
    """What the shapes of one call's inputs imply."""

    sizes: tuple[int, ...]
    output_shapes: tuple[Shape, ...]


class Signature:
    """The `signature` section of a manifest."""

    def __init__(self, section: Mapping[str, Any]) -> None:
        self._section = section
        self.inputs = {port["name"]: numpy_dtype(port["dtype"]) for port in section["inputs"]}
        self.outputs = {port["name"]: numpy_dtype(port["dtype"]) for port in section["outputs"]}
        self.bind = lru_cache(maxsize=1024)(self._bind)

    def arrays(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The inputs in order, laid out as native code expects them."""
        if inputs.keys() != self.inputs.keys():
            raise BadInputError(f"The model takes {list(self.inputs)}, not {list(inputs)}.")
        arrays = []
        for name, dtype in self.inputs.items():
            array = inputs[name]
            if array.dtype != dtype:
                raise BadInputError(f"Input {name!r} must be {dtype}, not {array.dtype}.")
            ready = array.flags.c_contiguous and array.flags.aligned
            arrays.append(array if ready else array.copy())
        return arrays

    def _bind(self, shapes: tuple[Shape, ...]) -> Binding:
        ports = self._section["inputs"]
        for port, shape in zip(ports, shapes, strict=True):
            if len(shape) != len(port["shape"]):
                raise _misshapen(port, shape)
        sizes = {}
        for size in self._section["sizes"]:
            value = (shapes[size["input"]][size["axis"]] - size["offset"]) // size["scale"]
            if not size["low"] <= value <= size["high"]:
                raise BadInputError(
                    f"Input {ports[size['input']]['name']!r} makes {size['name']!r} {value}; "
                    f"it must be in {size['low']}..{size['high']}."
                )
            sizes[size["name"]] = value
        for guard in self._section["guards"]:
            if evaluate(guard["value"], sizes) < 0:
                raise BadInputError(f"With the sizes {sizes}, {guard['fault']}.")
        for port, shape in zip(ports, shapes, strict=True):
            if shape != _shape(port, sizes):
                raise _misshapen(port, shape)
        outputs = tuple(_shape(port, sizes) for port in self._section["outputs"])
        return Binding(tuple(sizes.values()), outputs)


def _shape(port: Mapping[str, Any], sizes: Mapping[str, int]) -> Shape:
    return tuple(evaluate(size, sizes) for size in port["shape"])


def _misshapen(port: Mapping[str, Any], shape: Shape) -> BadInputError:
    return BadInputError(
        f"Input {port['name']!r} has shape {list(shape)}; the model takes {port['shown']}."
    )
