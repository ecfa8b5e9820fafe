"""What one kernel calls things: its axes, its arguments and its local tiles."""

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeAlias

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal_compiler import tiles
from luminal_compiler.lowering.machine import Machine
from luminal_compiler.terms import Axis, Term, extent, new_axis
from luminal_compiler.tiles import Kernel, Memory, Value
from luminal_compiler.weights import Packed

Argument: TypeAlias = Term | Packed


class Frame:
    """Names go by order of first use, so that equal kernels get equal ones."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.tiled: Collection[Axis | None] = ()
        self.singles: Axis | None = None
        """An axis whose elements are likely to be sequences of their own, and to share nothing."""
        self.arguments: dict[Argument, Memory] = {}
        self.lookups = itertools.count()
        self._locals: dict[Hashable, Memory] = {}
        self._axes: dict[Axis, Axis] = {}

    def close(self, kernel: Kernel) -> tuple[Kernel, list[Argument]]:
        """`kernel`, with what to pass for each of its arguments."""
        keys = {memory: key for key, memory in self.arguments.items()}
        return kernel, [keys[memory] for memory in kernel.arguments]

    def axis(self, axis: Axis) -> Axis:
        return self._axes.setdefault(axis, new_axis(f"n{len(self._axes)}", extent(axis)))

    def axes(self, axes: Sequence[Axis]) -> tuple[Axis, ...]:
        return tuple(map(self.axis, axes))

    def point(self, axes: Sequence[Axis]) -> Mapping[Axis, Dim]:
        return {axis: dims.lift(self.axis(axis)) for axis in axes}

    def argument(self, key: Argument, dtype: DType) -> Memory:
        memory = Memory(f"m{len(self.arguments)}", dtype, constant=isinstance(key, Packed))
        return self.arguments.setdefault(key, memory)

    def scratch(self, key: Hashable, dtype: DType, size: Dim) -> Memory:
        return self._locals.setdefault(key, Memory(f"t{len(self._locals)}", dtype, size=size))

    def local(
        self, key: Hashable, dtype: DType, axes: Sequence[Axis], index: Sequence[Dim], skew: int = 0
    ) -> tuple[Memory, Dim]:
        """A local tile over the kernel's `axes`, and where `index` lies in it."""
        offset: Dim = 0
        size: Dim = 1
        for axis, at in zip(axes, index, strict=True):
            length = extent(axis)
            if axis in self.tiled:
                length, at = dims.lift(tiles.tile(axis)), at - dims.lift(tiles.first(axis))
            elif axis == axes[-1]:
                length = self.machine.pitch(length)
            length += skew * (axis == axes[-1])
            offset, size = offset * length + at, size * length
        return self.scratch(key, dtype, size), offset

    def whole(self, key: Hashable, dtype: DType, axes: Sequence[Axis], skew: int = 0) -> Value:
        """The element of a local tile at the point of its own axes."""
        return tiles.load(*self.local(key, dtype, axes, [*map(dims.lift, axes)], skew))
