"""The tile IR: what a kernel computes, with its schedule left open. Back ends print this.

A kernel runs its steps on one tile of its grid after another. A step is a loop nest that stores one
formula, perhaps after one reduction. All names are canonical, so equal kernels compare equal: the
repeated blocks of a model are compiled and searched once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from luminal.ir import dims
from luminal.ir.dims import LARGEST_DIM, Dim, Name
from luminal.ir.dtypes import DType
from luminal.ir.node import postorder
from luminal.ir.ops import Op
from luminal_compiler.terms import Axis


class Kind(StrEnum):
    """What a value can be besides an operation on single elements."""

    LITERAL = auto()  # `arg`.
    INDEX = auto()  # `index`, as data.
    LOAD = auto()  # Element `index` of the memory `arg`. Reads nothing where a guard is negative.
    LOOKUP = auto()  # Names its first operand `arg`, once it is checked to be below `index`.
    GUARD = auto()  # Its first operand, or zero where a guard is negative.
    TOTAL = auto()  # The result of the step's reduction.
    NESTED = auto()  # The dot `arg`, of its two operands, within the step's reduction.


@dataclass(frozen=True)
class Memory:
    name: str
    dtype: DType
    constant: bool = False
    size: Dim | None = None
    """The elements of a local tile. None for an argument of the kernel."""


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """Interned, like a node. The lookups that `index` and `guards` name are among the operands."""

    op: Op | Kind
    operands: tuple[Value, ...]
    dtype: DType
    arg: Any
    index: Dim
    guards: tuple[Dim, ...]

    @cached_property
    def names(self) -> frozenset[Name]:
        """All that it varies with."""
        names = dims.names(self.index, *self.guards).union(*(x.names for x in self.operands))
        return names.difference(self.arg.over) if self.op is Kind.NESTED else names


_interned: WeakValueDictionary[Hashable, Value] = WeakValueDictionary()


def value(
    op: Op | Kind,
    dtype: DType,
    *operands: Value,
    arg: Any = None,
    index: Dim = 0,
    guards: tuple[Dim, ...] = (),
) -> Value:
    key = (op, tuple(map(id, operands)), dtype, repr(arg), index, guards)
    return _interned.setdefault(key, Value(op, operands, dtype, arg, index, guards))


def load(memory: Memory, index: Dim) -> Value:
    return value(Kind.LOAD, memory.dtype, arg=memory, index=index)


def parts(roots: Iterable[Value]) -> list[Value]:
    return postorder(roots, lambda part: part.operands)


def substitute(root: Value, old: Value, new: Value) -> Value:
    found = {old: new}
    for x in parts([root]):
        if x is not old:
            operands = (found[operand] for operand in x.operands)
            found[x] = value(x.op, x.dtype, *operands, arg=x.arg, index=x.index, guards=x.guards)
    return found[root]


class Words(StrEnum):
    """Formats in which one instruction sums the products of all that two 32-bit words hold."""

    BF16 = auto()
    F16 = auto()
    INT16 = auto()
    INT8 = auto()  # Unsigned bytes by signed ones.
    INT7 = auto()  # The same, where the unsigned ones are below 128.
    INT4 = auto()  # Where they are below 16, in a nested dot of at most 32 products.
    SIGNED = auto()  # Signed bytes by signed ones that are above -128.


@dataclass(frozen=True)
class Reduce:
    """With two operands, a dot: the sum of their products. `dtype` is the accumulator's."""

    combine: Op
    over: tuple[Axis, ...]
    operands: tuple[Value, ...]
    dtype: DType
    words: Words | None = None
    """If given, the operands load their memory as words."""

    def nested(self) -> Value:
        return value(Kind.NESTED, self.dtype, *self.operands, arg=replace(self, operands=()))


@dataclass(frozen=True)
class Step:
    """For each point of `axes`, outermost first, store `value` where `target` would load from."""

    axes: tuple[Axis, ...]
    vector: Axis | None
    """The axis that lies along the lanes: one of `axes`, or the last that is reduced."""
    target: Value
    value: Value
    reduce: Reduce | None = None
    rows: Axis | None = None
    """The other axis of the block of accumulators."""
    ordered: tuple[Axis, ...] = ()
    """Those of `axes` whose points may store to the same element, and so must take turns."""
    atomic: bool = False
    """Whether `value` is added to the element instead, by any number of threads at once."""

    def __hash__(self) -> int:
        return hash(self.target)

    @property
    def over(self) -> tuple[Axis, ...]:
        return self.reduce.over if self.reduce else ()

    @cached_property
    def nested(self) -> Value | None:
        return next((part for part in self.parts if part.op is Kind.NESTED), None)

    @property
    def innermost(self) -> Reduce | None:
        """The reduction that does most of the work."""
        return (
            replace(self.nested.arg, operands=self.nested.operands) if self.nested else self.reduce
        )

    @property
    def depth(self) -> tuple[Axis, ...]:
        """All that it reduces along, in the nested dot too."""
        return (*self.over, *self.nested.arg.over) if self.nested else self.over

    @property
    def is_dot(self) -> bool:
        return self.reduce is not None and len(self.reduce.operands) == 2

    @cached_property
    def parts(self) -> list[Value]:
        return parts((*(self.reduce.operands if self.reduce else ()), self.value, self.target))

    def with_indices(self, change: Callable[[Dim], Dim]) -> Step:
        new: dict[Value, Value] = {}
        for old in self.parts:
            index, guards = change(old.index), tuple(map(change, old.guards))
            operands = (new[operand] for operand in old.operands)
            new[old] = value(old.op, old.dtype, *operands, arg=old.arg, index=index, guards=guards)
        reduce = self.reduce and replace(
            self.reduce, operands=tuple(new[operand] for operand in self.reduce.operands)
        )
        return replace(self, target=new[self.target], value=new[self.value], reduce=reduce)


@dataclass(frozen=True)
class Sort:
    """For each point of `axes`, store from `target` on the order of `key` along `along`."""

    axes: tuple[Axis, ...]
    along: Axis
    key: Value
    target: Value
    descending: bool
    entries: Memory


@dataclass(frozen=True)
class Bound:
    """A tile skips `axis` below the least `edge` over `axes`, or else from the greatest on."""

    axis: Axis
    below: bool
    axes: tuple[Axis, ...]
    edge: Value
    presumed: bool = False


@dataclass(frozen=True)
class Check:
    axes: tuple[Axis, ...]
    holds: Value


@dataclass(frozen=True)
class Carry:
    """A total that a kernel's loop carries from chunk to chunk. Those of two runs can be merged."""

    axes: tuple[Axis, ...]
    total: Value
    combine: Op
    peak: Value | None = None
    """If given, `total` is `exp(-rate * max(peak, floor))` times what it would be without."""
    floor: float = 0.0
    rate: float = 0.0


@dataclass(frozen=True)
class Kernel:
    """For each tile of `grid`: `head`, then `loop` for each tile of `stream`, then `tail`."""

    grid: tuple[Axis, ...]
    head: tuple[Step, ...] = ()
    stream: Axis | None = None
    loop: tuple[Step, ...] = ()
    tail: tuple[Step, ...] = ()
    bounds: tuple[Bound, ...] = ()
    checks: tuple[Check, ...] = ()
    """If one fails after `loop`, the tile starts again without the bounds that were presumed."""
    sort: Sort | None = None
    carries: tuple[Carry, ...] = ()

    @cached_property
    def memories(self) -> tuple[Memory, ...]:
        """Its arguments in order, then its local tiles."""
        roots = [part for step in self.steps for part in step.parts]
        roots += [bound.edge for bound in self.bounds]
        roots += [self.sort.key, self.sort.target, load(self.sort.entries, 0)] if self.sort else []
        used = dict.fromkeys(part.arg for part in parts(roots) if part.op is Kind.LOAD)
        return tuple(sorted(used, key=lambda memory: memory.size is not None))

    @property
    def arguments(self) -> tuple[Memory, ...]:
        return tuple(memory for memory in self.memories if memory.size is None)

    @property
    def written(self) -> set[Memory]:
        return {step.target.arg for step in self.steps} | (
            {self.sort.target.arg} if self.sort else set()
        )

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.head, *self.loop, *self.tail)

    @property
    def cut(self) -> Axis | None:
        """The axis that a tile is cut along, wherever its two bounds leave a gap."""
        axis = between(self.bounds)
        return axis if axis in self.grid and all(x.vector != axis for x in self.steps) else None

    @property
    def in_chunks(self) -> bool:
        """Whether its loop only copies a chunk of each operand of a dot, and adds their product."""
        return self.stream is not None and not self.carries

    @property
    def tiled(self) -> tuple[Axis, ...]:
        return (*self.grid, self.stream) if self.stream else self.grid


def between(bounds: Sequence[Bound]) -> Axis | None:
    """The one axis along which data gives both ends of a range, as it does for sequences."""
    match sorted(bounds, key=lambda bound: bound.below):
        case [Bound(axes=[axis], below=False) as end, Bound(below=True) as start]:
            alike = (start.axis, start.axes) == (end.axis, end.axes)
            given = any(part.op is Kind.LOAD for part in parts([start.edge]))
            return axis if alike and given and not start.presumed and not end.presumed else None
    return None


def first(axis: Axis) -> Name:
    """Where the current tile of `axis` starts."""
    return Name(f"{axis}_first", 0, axis.high)


def tile(axis: Axis) -> Name:
    """The greatest length of a tile of `axis`, which the schedule sets."""
    return Name(f"{axis}_tile", 1, LARGEST_DIM)
