"""Where the rows of a batch lie in a tensor, and where a reshape takes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

from luminal.errors import LuminalError
from luminal.ir import dims
from luminal.ir.dims import Dim, Name, Shape


class MixedError(LuminalError):
    """A value cannot be shown to keep rows apart. The message says what it does instead."""


@dataclass(frozen=True)
class BatchAxis:
    """An axis of size `unit * extent`, where `unit` counts the batch's rows or its tokens.

    Position `i` belongs to row or token `i // inner % unit`. An `inner` of `None` means that the
    tensor is constant along the axis, so that any way to share it out is right.
    """

    unit: Name
    extent: Dim
    inner: Dim | None = None

    @property
    def outermost(self) -> bool:
        """Whether each row's positions are consecutive."""
        return self.inner is None or self.inner == self.extent


Layout: TypeAlias = Mapping[int, BatchAxis]


@lru_cache(maxsize=1 << 12)
def uniform(shape: Shape, units: frozenset[Name]) -> Layout:
    """The layout of a tensor of `shape` that is the same in every row."""
    layout = {}
    for axis, size in enumerate(shape):
        for unit in dims.names(size) & units:
            extent = dims.exact_quotient(size, dims.lift(unit))
            if extent is None or dims.names(extent) & units:
                raise MixedError(f"has the size {size}, which is no multiple of the batch's")
            layout[axis] = BatchAxis(unit, extent)
    return layout


def common(layouts: Iterable[Layout]) -> Layout:
    """The one layout of tensors that meet element by element."""
    result: dict[int, BatchAxis] = {}
    for layout in layouts:
        for axis, found in layout.items():
            if axis not in result or result[axis].inner is None:
                result[axis] = found
            elif found.inner is not None and found != result[axis]:
                raise MixedError("pairs the elements of different rows")
    return result


def moved(layout: Layout, origins: Sequence[int | None]) -> Layout:
    """The layout after axis `origins[i]` has become axis `i`."""
    return {
        axis: layout[old] for axis, old in enumerate(origins) if old is not None and old in layout
    }


def reshaped(layout: Layout, shape: Shape, target: Layout, new_shape: Shape) -> Layout:
    """The layout after a reshape. `target` is the uniform layout of `new_shape`."""
    if 0 in shape:
        return target
    before, after = sorted(layout), sorted(target)
    if [layout[axis].unit for axis in before] != [target[axis].unit for axis in after]:
        raise MixedError("spreads a row over other rows")
    result = {}
    for old, new in zip(before, after, strict=True):
        inner = _inner(
            layout[old], _around(layout, shape, old), target[new], _around(target, new_shape, new)
        )
        result[new] = replace(target[new], inner=inner)
    return result


def _around(layout: Layout, shape: Shape, axis: int) -> tuple[Dim, Dim]:
    """The products of the sizes before and after `axis`, for a single row or token."""
    sizes = [layout[i].extent if i in layout else size for i, size in enumerate(shape)]
    return dims.product(sizes[:axis]), dims.product(sizes[axis + 1 :])


def _inner(
    old: BatchAxis, old_sides: tuple[Dim, Dim], new: BatchAxis, new_sides: tuple[Dim, Dim]
) -> Dim | None:
    """The batch is one digit of the flat index, and a reshape leaves that digit in its place."""
    divide = dims.exact_quotient
    if old.inner is None and None not in map(divide, new_sides, old_sides):
        return None
    inner = old.extent if old.inner is None else old.inner
    # Either side fixes the place, and sizes that are equal only by a guard may hide one of them.
    new_inner = divide(inner * old_sides[1], new_sides[1])
    if new_inner is not None and divide(new.extent, new_inner) is not None:
        return new_inner
    outer = divide(old.extent, inner)
    new_outer = None if outer is None else divide(outer * old_sides[0], new_sides[0])
    if new_outer is not None and (new_inner := divide(new.extent, new_outer)) is not None:
        return new_inner
    raise MixedError("spreads a row over other rows")
