"""Weights that are worked on a few rows at a time, so that none is ever whole in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from luminal.errors import FormatError
from luminal.ir import interpreter
from luminal.ir.dtypes import Array
from luminal.nn import Quantized

Rows: TypeAlias = slice | Array
Slab: TypeAlias = Array | Quantized

_SLAB_ELEMENTS = 1 << 17  # As float32, with its temporaries, this stays in a core's cache.


@dataclass(frozen=True)
class Derived:
    """A matrix whose rows are computed when they are asked for."""

    shape: tuple[int, ...]
    compute: Callable[[Rows], Slab]


Weight: TypeAlias = Slab | Derived


def take(weight: Weight, rows: Rows) -> Slab:
    if isinstance(weight, Derived):
        return weight.compute(rows)
    if isinstance(weight, Quantized):
        return weight.map(lambda array: array[rows])
    return weight[rows]


def slabs(weight: Weight) -> Iterator[Slab]:
    rows, columns = weight.shape
    step = max(_SLAB_ELEMENTS // columns, 1)
    return (take(weight, slice(start, start + step)) for start in range(0, rows, step))


def section(weight: Weight, rows: slice) -> Weight:
    if isinstance(weight, Derived):
        return _picked(weight, np.arange(weight.shape[0])[rows])
    return take(weight, rows)


def reordered(name: str, weight: Weight, order: Array) -> Weight:
    """The rows of each head in this `order`."""
    if not weight.shape or weight.shape[0] % len(order):
        raise FormatError(f"Weight {name!r} does not consist of heads of {len(order)} rows.")
    rows = np.arange(weight.shape[0]).reshape(-1, len(order))[:, order].ravel()
    return _picked(weight, rows) if len(weight.shape) == 2 else take(weight, rows)


def floats(slab: Slab) -> Array:
    if not isinstance(slab, Quantized):
        return slab.astype(np.float32, copy=False)
    (values,) = interpreter.evaluate([slab.node()], {}, {})
    return np.array(values)


def _picked(weight: Weight, numbers: Array) -> Derived:
    return Derived((len(numbers), *weight.shape[1:]), lambda rows: take(weight, numbers[rows]))
