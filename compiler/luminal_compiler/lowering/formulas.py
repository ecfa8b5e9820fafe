"""Stage 4b: the value of a term at a point, as a formula of the tile IR."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal.ir.dtypes import DType, Scalar
from luminal.ir.ops import Op
from luminal_compiler.terms import REDUCING, Axis, Form, Hoisted, Term, extent, fits
from luminal_compiler.tiles import Kind, Memory, Value, value

Point: TypeAlias = Mapping[Axis, Dim]
Guards: TypeAlias = tuple[Dim, ...]
Locate: TypeAlias = Callable[[Term, Sequence[Dim]], tuple[Memory, Dim]]


def literal(number: Scalar, dtype: DType) -> Value:
    return value(Kind.LITERAL, dtype, arg=dtype.scalar(number))


def cast(x: Value, dtype: DType) -> Value:
    if x.op is Kind.INDEX and dtype.is_integer and fits(x.index, x.dtype) and fits(x.index, dtype):
        return value(Kind.INDEX, dtype, *x.operands, index=x.index)
    if x.op is Kind.LITERAL and x.dtype.is_integer and dtype.is_integer:
        return literal(x.arg, dtype)
    return x if x.dtype is dtype else value(Op.CAST, dtype, x)


def apply(op: Op, *operands: Value) -> Value:
    return value(op, operands[0].dtype, *operands)


def _without_division(x: Value) -> Value:
    """`x` within one more rounding, for a function that is inexact itself and magnifies nothing."""
    if x.op is Op.DIV and x.dtype is DType.FLOAT32:
        dividend, divisor = x.operands
        if divisor.op is Kind.LITERAL and 1e-30 < abs(divisor.arg) < 1e30:
            return apply(Op.MUL, dividend, literal(1 / divisor.arg, x.dtype))
    return x


class Formulas:
    """Terms that are `stored` are loaded from where `locate` says, and the rest are computed.

    A reduction stands for `total`: the stage that holds it has made that value already.
    """

    def __init__(
        self, stored: Container[Term], locate: Locate, numbers: Iterator[int], total: Value | None
    ) -> None:
        """Lookups take their names from `numbers`, which all of a kernel's formulas share."""
        self._stored, self._locate, self._numbers, self._total = stored, locate, numbers, total
        self._known: dict[tuple[Term, tuple[Dim, ...], Guards], Value] = {}
        self._lookups: dict[Name, Value] = {}

    def read(self, term: Term, at: Point, guards: Guards = ()) -> Value:
        key = term, tuple(at[axis] for axis in term.axes), guards
        if key not in self._known:
            make = self.load if term in self._stored else self.compute
            self._known[key] = make(term, at, guards)
        return self._known[key]

    def load(self, term: Term, at: Point, guards: Guards = ()) -> Value:
        memory, offset = self._locate(term, [at[axis] for axis in term.axes])
        lookups = self._named(offset, *guards)
        return value(Kind.LOAD, term.dtype, *lookups, arg=memory, index=offset, guards=guards)

    def compute(self, term: Term, at: Point, guards: Guards = ()) -> Value:
        match term.op:
            case Op.FULL:
                return literal(term.arg, term.dtype)
            case Op.IOTA:
                index = dims.substitute(term.arg, at)
                return value(Kind.INDEX, term.dtype, *self._named(index), index=index)
            case Form.DENSE | Op.CONTIGUOUS | Op.SCATTER:
                return self.read(term.operands[0], at, guards)
            case Form.VIEW:
                return self._view(term, at, guards)
            case Op.GATHER:
                return self._gather(term, at, guards)
            case Op.CAST:
                return cast(self.read(term.operands[0], at, guards), term.dtype)
            case op if op in REDUCING:
                assert self._total is not None
                return cast(self._total, term.dtype)
        operands: Iterable[Value] = (self.read(operand, at, guards) for operand in term.operands)
        if term.op in (Op.TANH, Op.ERF):
            operands = map(_without_division, operands)
        if not isinstance(term.arg, Hoisted):
            return value(Op(term.op), term.dtype, *operands, arg=term.arg)
        result, count = value(Op(term.op), term.dtype, *operands), term.arg.terms
        if dims.at_most(1, count) or count in map(extent, term.axes):
            return result
        return value(Kind.GUARD, term.dtype, result, guards=(count - 1,))

    def look_up(
        self, axes: Sequence[Axis], indices: Sequence[Term], at: Point, guards: Guards = ()
    ) -> tuple[Point, Guards]:
        """The point at which `axes` are what `indices` say, and the guards for using it."""
        found: dict[Axis, Dim] = {}
        for axis, term in zip(axes, indices, strict=True):
            index = self.read(term, at, guards)
            known = index.arg if index.op is Kind.LITERAL else index.index
            plain = index.op in (Kind.LITERAL, Kind.INDEX)
            if plain and dims.at_most(0, known) and dims.at_most(known, axis.high):
                found[axis] = known
                continue
            name = Name(f"g{next(self._numbers)}", 0, axis.high)
            operands = index, *self._named(*guards)
            self._lookups[name] = value(
                Kind.LOOKUP, DType.INT64, *operands, arg=name, index=extent(axis), guards=guards
            )
            found[axis] = dims.lift(name)
        # A bad index becomes 0, which an empty axis lacks too.
        maybe_empty = (axis.high for axis in axes if not dims.at_most(0, axis.high))
        return {**at, **found}, (*guards, *maybe_empty)

    def _view(self, term: Term, at: Point, guards: Guards) -> Value:
        own = (dims.substitute(guard, at) for guard in term.arg.guards)
        unproved = tuple(guard for guard in own if not dims.at_most(0, guard))
        below = {axis: dims.substitute(to, at) for axis, to in term.arg.index}
        inner = self.read(term.operands[0], below, (*guards, *unproved))
        if not unproved:
            return inner
        return value(Kind.GUARD, term.dtype, inner, *self._named(*unproved), guards=unproved)

    def _gather(self, term: Term, at: Point, guards: Guards) -> Value:
        data, *indices = term.operands
        at, guards = self.look_up(term.arg, indices, at, guards)
        inner = self.read(data, at, guards)
        # An index is checked even if the data is the same all along its axis.
        unused = [x for x in self._named(*(at[a] for a in term.arg)) if x.arg not in inner.names]
        return value(Kind.GUARD, term.dtype, inner, *unused) if unused else inner

    def _named(self, *indices: Dim) -> list[Value]:
        names = dims.names(*indices)
        return [lookup for name, lookup in self._lookups.items() if name in names]
