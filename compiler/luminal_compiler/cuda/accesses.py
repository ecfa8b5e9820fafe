"""What a step's loads and stores say about how threads should share it, whatever its tiles are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.node import postorder
from luminal.ir.ops import Op
from luminal_compiler.lowering.formulas import cast
from luminal_compiler.slopes import lane_slope
from luminal_compiler.terms import Axis, Sizes, extent, volume
from luminal_compiler.tiles import Kind, Step, Value, Words, parts
from luminal_executors.gpus import Gpu

RUN = 16
"""The bytes that one instruction can move for a thread."""

_LONGEST_BLOCK = 256
_NARROW = {DType.FLOAT16: "f16", DType.BFLOAT16: "bf16", DType.INT8: "i8", DType.UINT8: "u8"}
_IN_WORDS = {
    Words.BF16: ("bf16", "bf16"),
    Words.F16: ("f16", "f16"),
    Words.INT7: ("u8", "i8"),
    Words.SIGNED: ("i8", "i8"),
}


def loads(roots: Iterable[Value]) -> list[Value]:
    """Those that give data, rather than indices to look up."""
    found = postorder(roots, lambda part: () if part.op is Kind.LOAD else part.operands)
    return [part for part in found if part.op is Kind.LOAD]


def is_local(load: Value) -> bool:
    return load.arg.size is not None


def runs_along(load: Value, axis: Axis) -> bool:
    """Whether neighbours along `axis` are neighbours in memory, at least in runs."""
    looked_up = (x for part in parts(load.operands) for x in (part.index, *part.guards))
    same = all(lane_slope(x, axis, RUN) == 0 for x in looked_up)
    return same and lane_slope(load.index, axis, RUN) == 1


@dataclass(frozen=True)
class Vector:
    """How many neighbours along `axis` a thread should take at once, if the tiles allow."""

    axis: Axis | None = None
    width: int = 1
    local: bool = False
    """Whether all the loads that gain from it are of local tiles."""

    @classmethod
    def along(cls, axis: Axis | None, accessed: Sequence[Value], itemsize: int = 0) -> Vector:
        """As many as fill a run with elements of `itemsize`, or else with the widest of them."""
        running = [x for x in accessed if axis and runs_along(x, axis)]
        if not running:
            return cls(axis)
        itemsize = itemsize or max(x.dtype.itemsize for x in running)
        return cls(axis, RUN // itemsize, all(map(is_local, running)))


def output_vector(step: Step, axis: Axis | None) -> Vector:
    return Vector.along(axis, [*loads([step.value]), step.target])


@dataclass(frozen=True)
class Reduction:
    """A reduction as teams of threads see it. They read its largest operand along its memory."""

    vector: Vector
    across: bool
    """Whether `vector` is reduced, so that the members of a team read next to each other."""
    rows: Axis | None
    """An axis along which a dot reads that operand again."""
    columns: Axis | None
    """One along which it reads the other again."""

    @classmethod
    def of(cls, step: Step, sizes: Sizes) -> Reduction:
        assert step.innermost is not None
        read, axes = loads(step.innermost.operands), {*step.axes, *step.depth}

        def weight(load: Value) -> tuple[bool, bool, int]:
            nbytes = load.dtype.itemsize * volume(load.names & axes, sizes)
            return not is_local(load), load.arg.constant and step.is_dot, nbytes

        def longest(found: Iterable[Axis]) -> Axis | None:
            return max(found, key=lambda axis: volume([axis], sizes), default=None)

        deepest = step.depth[-1] if step.depth else None
        if not read:
            return cls(Vector(deepest), True, None, None)
        largest = max(read, key=weight)
        along = longest(axis for axis in step.axes if runs_along(largest, axis))
        across = bool(step.nested or not along or (deepest and runs_along(largest, deepest)))
        vector = Vector.along(deepest if across else along, read, largest.dtype.itemsize)
        if not step.is_dot:
            return cls(vector, across, None, None)
        others = [x for x in read if largest.names & set(step.axes) - x.names]
        columns = (a for a in step.axes if a in largest.names and across)
        return cls(
            vector,
            across,
            longest(axis for axis in step.axes if axis not in largest.names),
            longest(a for a in columns if others and all(a not in x.names for x in others)),
        )


@dataclass(frozen=True, eq=False)
class Operand:
    """One side of a product, as its panel holds it."""

    value: Value
    axes: tuple[Axis, ...]
    deep: Vector
    wide: Vector | None
    """If given, its memory runs along the last of `axes` instead of along the depth."""
    factors: tuple[Value, ...]
    """What each block of a nested dot needs of this side afterwards."""

    @property
    def is_copy(self) -> bool:
        return self.source.op is Kind.LOAD and not is_local(self.source)

    @property
    def source(self) -> Value:
        """`value`, without a guard that only repeats those of its load."""
        inner = self.value.operands[0] if self.value.op is Kind.GUARD else self.value
        repeats = inner.op is Kind.LOAD and set(self.value.guards) <= set(inner.guards)
        return inner if repeats and len(self.value.operands) == 1 else self.value


@dataclass(frozen=True, eq=False)
class Product:
    """A dot whose operands have axes of their own, so that each is worth sharing in a panel."""

    step: Step
    rows: Operand
    columns: Operand
    instruction: str | None
    """That of the tensor cores, if they can do it."""

    @classmethod
    def of(cls, step: Step, gpu: Gpu, tf32: bool) -> Product | None:
        dot = step.innermost
        if dot is None or len(dot.operands) != 2 or dot.combine is not Op.ADD or not step.depth:
            return None
        values, kinds = _narrowest(step, gpu, tf32)
        a, b = (tuple(x for x in step.axes if x in value.names) for value in values)
        own = [tuple(x for x in a if x not in b), tuple(x for x in b if x not in a)]
        if not all(own) or dot.dtype.itemsize < 4:
            return None
        factors = _factors(step)
        shares = [tuple(x for x in factors if x.names.isdisjoint(other)) for other in own[::-1]]
        if len({*shares[0], *shares[1]}) < len(factors):
            return None
        shares[1] = tuple(x for x in shares[1] if x not in shares[0])
        sides = [_operand(step, *side) for side in zip(values, own, shares, strict=True)]
        turn = -1 if step.vector in own[0] else 1  # Lanes hold neighbouring columns.
        names = kinds[::turn] if dot.dtype.is_integer else kinds[:1]
        rows, columns = sides[::turn]
        product = cls(step, rows, columns, "_".join(["mma", *names]) if kinds else None)
        block = product.block * product.itemsize
        least = RUN if dot.dtype.is_integer else 2 * RUN  # Half an instruction takes zeros as well.
        fits = least <= block <= _LONGEST_BLOCK and block.bit_count() == 1
        return product if fits or not step.nested else None

    @cached_property
    def batch(self) -> tuple[Axis, ...]:
        return tuple(x for x in self.step.axes if x not in (*self.rows.axes, *self.columns.axes))

    @property
    def itemsize(self) -> int:
        return self.rows.value.dtype.itemsize

    @cached_property
    def block(self) -> int:
        """The elements of the nested dot."""
        lengths = [extent(axis) for axis in self.step.depth[len(self.step.over) :]]
        return math.prod(dims.evaluate(length, {}) for length in lengths)

    @cached_property
    def result(self) -> Vector:
        vector = output_vector(self.step, self.columns.axes[-1])
        if is_local(self.step.target):  # Pairs keep a warp's rows in different banks.
            return Vector(vector.axis, min(vector.width, 2), vector.local)
        return Vector(
            vector.axis, RUN // self.step.target.dtype.itemsize if vector.width > 1 else 1
        )


def _narrowest(step: Step, gpu: Gpu, tf32: bool) -> tuple[tuple[Value, ...], tuple[str, ...]]:
    """A dot's operands before any casts that tensor cores do themselves, and their formats."""
    dot = step.innermost
    assert dot is not None
    if dot.words:
        return dot.operands, _IN_WORDS[dot.words]
    narrow = tuple(x.operands[0] if x.op is Op.CAST else x for x in dot.operands)
    kinds = tuple(_NARROW.get(x.dtype, "") for x in narrow)
    halves = {("f16", "f16"), *[("bf16", "bf16")] * (gpu.capability >= 80)}
    if kinds in halves if dot.dtype is DType.FLOAT32 else _are_bytes(dot.dtype, kinds):
        return narrow, kinds
    rounded = tf32 and dot.dtype is DType.FLOAT32 and gpu.capability >= 80
    if rounded and any(
        x.op is Kind.LOAD and x.operands and x.dtype is DType.FLOAT16 for x in narrow
    ):
        # What meets a float16 cache has its range, and float16 has all the digits of tf32.
        return tuple(cast(x, DType.FLOAT16) for x in narrow), ("f16", "f16")
    return dot.operands, ("f32",) if rounded else ()


def _are_bytes(total: DType, kinds: Iterable[str]) -> bool:
    return total is DType.INT32 and set(kinds) <= {"i8", "u8"}


def _factors(step: Step) -> list[Value]:
    """The largest parts of the outer reduction's operands that the nested dot is not in."""
    if step.reduce is None or step.nested is None:
        return []
    after = {step.nested}
    for part in parts(step.reduce.operands):
        after.update([part] if after.intersection(part.operands) else [])
    beside = (x for part in parts(step.reduce.operands) if part in after for x in part.operands)
    found = dict.fromkeys([*beside, *step.reduce.operands])
    inner = step.nested.operands
    return [x for x in found if x not in after and x not in inner and x.op is not Kind.LITERAL]


def _operand(
    step: Step, value: Value, axes: tuple[Axis, ...], factors: tuple[Value, ...]
) -> Operand:
    read = loads([value])
    deep = Vector.along(step.depth[-1], read, value.dtype.itemsize)
    last = next((a for a in axes[::-1] for x in read if runs_along(x, a)), None)
    last = step.vector if step.vector in axes else last
    axes = tuple(sorted(axes, key=lambda axis: axis == last))
    wide = Vector.along(axes[-1], read)
    return Operand(value, axes, deep, wide if deep.width == 1 < wide.width else None, factors)
