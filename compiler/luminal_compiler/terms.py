"""Terms: the graph with names in place of axis positions. Rules and fusion work on these.

A term is a function of its free `axes`. Operands line up by name, so broadcasting and permuting
have vanished: a matmul is `sum over k of a[m, k] * b[k, n]` and nothing more. Where names cannot
line up, a `VIEW` gives each of its operand's axes as an expression of other axes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, TypeAlias

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import DType
from luminal.ir.node import postorder
from luminal.ir.ops import ELEMENTWISE, Op

Axis: TypeAlias = Name
Sizes: TypeAlias = Mapping[str, int]
"""A value for each dynamic size, by the name `d0`, `d1`, … that the compiler gave it."""


class Form(StrEnum):
    """What a term can be besides a primitive of the graph."""

    SOURCE = auto()  # An input, a parameter or a constant. `arg` is its node.
    VIEW = auto()  # `arg` is a `View`.
    REDUCE = auto()  # `arg` is a `Reduction`, of one operand.
    DOT = auto()  # `arg` is a `Reduction`: the sum of the product of two operands.
    DENSE = auto()  # Its operand, in row-major memory.


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """`arg` is the value of a FULL, the index expression of an IOTA, the axes of its data that a
    GATHER looks up, a `Scatter`, or whatever the node of a SORT, SCAN or RESULT had."""

    op: Op | Form
    operands: tuple[Term, ...]
    axes: tuple[Axis, ...]
    dtype: DType
    arg: Any = None

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}[{', '.join(map(str, self.axes))}]>"


@dataclass(frozen=True)
class View:
    index: tuple[tuple[Axis, Dim], ...]
    guards: tuple[Dim, ...]
    """Where one of these is negative, the view is zero and reads nothing."""


@dataclass(frozen=True)
class Limit:
    """Elements of `axis` below `bound + offset`, or from there on, leave a reduction unchanged."""

    axis: Axis
    below: bool
    bound: Term
    offset: int
    presumed: bool = False
    """If so, that holds only once the maximum along the axis has proved to be above `SUNK`."""


SUNK = -5000.0  # As in `rules/masks.egg`.


@dataclass(frozen=True)
class Rescale:
    """A sum is `exp(-rate * max(peak, floor))` times a sum that does not depend on `peak`."""

    peak: Term
    floor: float
    rate: float


@dataclass(frozen=True)
class Reduction:
    combine: Op
    over: tuple[Axis, ...]
    limits: tuple[Limit, ...] = ()
    rescale: Rescale | None = None


@dataclass(frozen=True)
class Hoisted:
    """The `arg` of an operation that was moved out of a sum. Of no terms, that sum was zero."""

    terms: Dim


@dataclass(frozen=True)
class Scatter:
    """The term's leading axes are looked up, for each point of `over` in order."""

    combine: Op | None
    over: tuple[Axis, ...]


NONPOSITIVE = "nonpositive"
"""The `arg` of an EXP whose operand is known to be so."""

REDUCING = frozenset({Form.REDUCE, Form.DOT})
POINTWISE = frozenset({*ELEMENTWISE, Op.CAST, Op.SELECT, Op.GATHER})
ROW_MAJOR = frozenset({Form.SOURCE, Form.DENSE, Op.SCATTER, Op.SORT, Op.RESULT})

_SLOW = frozenset({Op.POW, Op.MOD, Op.ATAN, Op.SIN, Op.COS, Op.LOG1P, Op.EXPM1})
_FAST = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.MIN, Op.LESS_THAN, Op.EQUAL, Op.AND, Op.OR, Op.XOR})


def cost(op: Op | Form) -> float:
    """Roughly how many instructions `op` takes for one vector."""
    if op in _FAST or op in (Op.CAST, Op.SELECT, Op.GATHER, Form.REDUCE, Form.DOT):
        return 1
    return 60 if op in _SLOW else 15 if op in ELEMENTWISE else 0


def new_axis(name: str, size: Dim) -> Axis:
    return Name(name, 0, size - 1)


def extent(axis: Axis) -> Dim:
    return axis.high + 1


def volume(axes: Iterable[Axis], sizes: Sizes) -> int:
    """The number of points of `axes`, an empty axis counting as one."""
    return math.prod(max(dims.evaluate(extent(axis), sizes), 1) for axis in axes)


def row_major(axes: Sequence[Axis]) -> Dim:
    offset: Dim = 0
    for axis in axes:
        offset = offset * extent(axis) + dims.lift(axis)
    return offset


def dependencies(term: Term) -> tuple[Term, ...]:
    """The operands, and for a reduction the bounds of its limits."""
    if term.op in REDUCING:
        return (*term.operands, *(limit.bound for limit in term.arg.limits))
    return term.operands


def toposort(roots: Iterable[Term]) -> list[Term]:
    return postorder(roots, dependencies)


def beneath(term: Term) -> Term:
    while term.op is Form.VIEW:
        term = term.operands[0]
    return term


def as_index(term: Term) -> Dim | None:
    """The value of an integer term as an expression of its axes, if it is one."""
    return term.arg if term.op in (Op.IOTA, Op.FULL) and term.dtype.is_integer else None


def fits(value: Dim, dtype: DType) -> bool:
    (low, high), (lowest, highest) = dims.bounds(value), dtype.finite_range
    return lowest <= low and high <= highest
