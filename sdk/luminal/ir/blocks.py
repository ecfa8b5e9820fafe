"""Working on NumPy arrays in pieces, without ever spelling out what a broadcast repeats."""

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from luminal.ir.dtypes import Array

Block: TypeAlias = tuple[slice, ...]

_WHOLE = slice(None)


def blocks(shape: Sequence[int], limit: int) -> Iterator[Block]:
    """Cut `shape` into blocks of at most `limit` elements, in row-major order."""
    if 0 in shape:
        return
    cuts, room = [], limit
    for size in reversed(shape):
        step = min(size, room)
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
        room = room // size or 1
    yield from itertools.product(*reversed(cuts))


def within(shape: Sequence[int], block: Block) -> Block:
    """`block`, for an array of `shape` whose axes of size 1 stand for any size."""
    return tuple(_WHOLE if size == 1 else cut for size, cut in zip(shape, block, strict=True))


def compact(x: Array, keep: Container[int] = ()) -> Array:
    """A view of `x` in which each repeated axis, but for those to `keep`, has size 1."""
    if 0 not in x.strides:
        return x
    repeated = (stride == 0 and axis not in keep for axis, stride in enumerate(x.strides))
    return x[tuple(slice(1) if cut else _WHOLE for cut in repeated)]


def spread(x: Array, shape: tuple[int, ...]) -> Array:
    """The inverse of `compact`."""
    return x if x.shape == shape else np.broadcast_to(x, shape)


def reshape(x: Array, shape: tuple[int, ...]) -> Array:
    """`x.reshape(shape)`, except that a copy leaves out the repeats that survive it."""
    small = compact(x)
    if small.size == x.size:
        return x.reshape(shape)
    # Between two places where both shapes cut the flat index, axes only trade among themselves.
    old, new = (list(itertools.accumulate(s, int.__mul__)) for s in (x.shape, shape))
    before, after = list(x.shape), list(shape)
    for low, high in itertools.pairwise(sorted({1, *old} & {1, *new})):
        group = [axis for axis, end in enumerate(old) if low < end <= high]
        if math.prod(small.shape[axis] for axis in group) == 1:
            before = [1 if axis in group else size for axis, size in enumerate(before)]
            after = [1 if low < end <= high else size for end, size in zip(new, after, strict=True)]
    return spread(x[tuple(map(slice, before))].reshape(after), shape)
