"""Weights that are worked on a few rows at a time, so that none is ever whole in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from luminal.errors import FormatError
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
        offsets = None if weight.offsets is None else weight.offsets[rows]
        return Quantized(weight.codes[rows], weight.scales[rows], offsets, weight.zero)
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
    codes = slab.codes
    if codes.dtype == np.uint8:
        codes = np.concatenate([codes & 15, codes >> 4], -1).view(np.int8) - np.int8(slab.zero)
    values = codes * slab.scales.astype(np.float32)[..., None]
    if slab.offsets is not None:
        values += slab.offsets[..., None]
    return np.reshape(values, slab.shape)


def paired(codes: Array) -> Array:
    """Blocks of 4-bit codes, each in a uint8, with two to a byte as `Quantized` has them."""
    low, high = np.split(codes, 2, axis=-1)
    return np.asarray(low | high << 4)


def _picked(weight: Weight, numbers: Array) -> Derived:
    return Derived((len(numbers), *weight.shape[1:]), lambda rows: take(weight, numbers[rows]))
