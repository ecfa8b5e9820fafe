"""Where each axis runs in a block's tile, and how its threads find their places there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal_compiler.code import Code, integer
from luminal_compiler.cuda.values import UNROLL, Thread, element
from luminal_compiler.terms import Axis, extent
from luminal_compiler.tiles import first


@dataclass(frozen=True)
class Span:
    first: Dim
    """Spelled as a multiple of what it is aligned to, so that loads can be proved aligned too."""
    length: Dim
    real: Dim
    """How much of `length` this tile has."""


@dataclass(frozen=True)
class Place:
    """For each axis, a point within its span. Where a test fails, it repeats another place."""

    offsets: Mapping[Axis, Dim] = field(default_factory=dict)
    tests: tuple[str, ...] = ()

    def __or__(self, other: Place) -> Place:
        return Place({**self.offsets, **other.offsets}, (*self.tests, *other.tests))

    @property
    def live(self) -> str:
        return " && ".join(self.tests)


@dataclass(frozen=True)
class Tile:
    threads: int
    spans: Mapping[Axis, Span]
    """An axis that has none runs whole."""
    names: Mapping[Name, Dim]
    """What the indices of local tiles need besides."""

    def span(self, axis: Axis) -> Span:
        return self.spans.get(axis) or Span(0, extent(axis), extent(axis))

    @property
    def thread(self) -> Dim:
        return counter("thread", self.threads)

    def with_span(self, axis: Axis, span: Span) -> Tile:
        names = {**self.names, first(axis): span.first}
        return replace(self, spans={**self.spans, axis: span}, names=names)

    def walk(self, axes: Sequence[Axis], units: Mapping[Axis | None, int] | None = None) -> Walk:
        return Walk(self, tuple(axes), units or {})

    def at(self, code: Code, place: Place, vector: Axis | None = None, width: int = 1) -> Thread:
        """The thread that computes `width` elements along `vector`, from `place` on."""
        at = {axis: self.span(axis).first + offset for axis, offset in place.offsets.items()}
        thread = Thread(code, {**self.names, **at}, width)
        if vector is not None and width > 1:
            thread.at = {**thread.at, vector: at[vector] + element(width)}
            if (real := self.span(vector).real) % width != 0:
                thread.real = f"e < {integer(real - place.offsets[vector])}"
                thread.overhangs = extent(vector) % width != 0
        return thread

    def moved(self, code: Code, place: Place, axis: Axis, by: Dim, unit: int) -> Place:
        """`place`, which starts a `unit` along `axis`, moved within that."""
        offset, real = place.offsets[axis] + by, self.span(axis).real
        if real % unit == 0:
            return place | Place({axis: offset})
        clamped, tests = _clamped(code, offset, real)
        return place | Place({axis: clamped}, tests)


@dataclass(frozen=True)
class Walk:
    """The places of some axes, numbered in row-major order. Each is a unit long along its axis."""

    tile: Tile
    axes: tuple[Axis, ...]
    units: Mapping[Axis | None, int]

    @property
    def most(self) -> Dim:
        return dims.product(self._count(axis) for axis in self.axes)

    @property
    def count(self) -> Dim:
        """In this tile. Only the outermost axis stops early."""
        count: Dim = 1
        for axis in self.axes:
            most, real = self._count(axis), self._real(axis)
            if self._long[:1] == [axis]:
                count *= real
            else:
                count *= most if most == real else most * dims.minimum(real, 1)
        return count

    def place(self, code: Code, number: Dim) -> Place:
        """`number` may be too large, but not while the walk is empty."""
        offsets: dict[Axis, Dim] = dict.fromkeys(self.axes, 0)
        tests: list[str] = [] if self._long or number == 0 else [f"{integer(number)} == 0"]
        for axis in reversed(self._long):
            at, count = number, self._count(axis)
            if axis != self._long[0]:
                divisor = _named(code, count, low=1) or 1  # An empty walk has no places.
                at, number = number % divisor, number // divisor
            if axis == self._long[0] or self._real(axis) != count:
                at, test = _clamped(code, at, self._real(axis))
                tests += test
            high = dims.bounds(count)[1] - 1
            offsets[axis] = _named(code, at, high=high) * self.units.get(axis, 1)
        return Place(offsets, tuple(tests))

    @contextmanager
    def shared(
        self, code: Code, member: Dim, members: int, unroll: int | None = 1
    ) -> Iterator[tuple[Code, Place]]:
        """The loop in which `members` take the places in turn. They all go round alike."""
        with repeat(code, dims.ceil_div(self.count, members), unroll) as (body, turn):
            yield body, self.place(body, turn * members + member)

    @property
    def _long(self) -> list[Axis]:
        return [axis for axis in self.axes if self._count(axis) != 1]

    def _count(self, axis: Axis) -> Dim:
        return dims.ceil_div(self.tile.span(axis).length, self.units.get(axis, 1))

    def _real(self, axis: Axis) -> Dim:
        return dims.ceil_div(self.tile.span(axis).real, self.units.get(axis, 1))


def counter(name: str, count: Dim) -> Dim:
    """A variable of the generated code that is below `count`."""
    most = dims.bounds(count)[1]
    return dims.lift(Name(name, 0, most - 1)) if most > 1 else 0


def variable(code: Code, name: str, value: Dim, low: int = 0) -> Dim:
    """`value`, which is known to be at least `low`, computed once."""
    if isinstance(value, int):
        return value
    code.line(f"const Index {name} = {integer(value)};")
    return dims.lift(Name(name, low, max(low, dims.bounds(value)[1])))


@contextmanager
def repeat(code: Code, count: Dim, unroll: int | None = None) -> Iterator[tuple[Code, Dim]]:
    """A loop and its counter. Without `unroll`, it is written out whole."""
    name, most = code.fresh(), dims.bounds(count)[1]
    whole = unroll is None or (isinstance(count, int) and count <= unroll)
    pragma = UNROLL if whole else f"#pragma unroll {max(min(unroll or 1, most), 1)}\n"
    header = f"{pragma}for (Index {name} = 0; {name} < {integer(count)}; {name}++)"
    with code.block("" if count == 1 else header) as body:
        yield body, counter(name, count)


@contextmanager
def where(code: Code, *tests: str) -> Iterator[Code]:
    with code.block(f"if ({' && '.join(tests)})" if tests else "") as body:
        yield body


def _clamped(code: Code, at: Dim, count: Dim) -> tuple[Dim, tuple[str, ...]]:
    if dims.bounds(at)[1] < dims.bounds(count)[0]:
        return at, ()
    at = _named(code, at)
    name = code.define("const Index", f"least({integer(at)}, {integer(count - 1)})")
    return counter(name, count), (f"{integer(at)} < {integer(count)}",)


def _named(code: Code, value: Dim, low: int = 0, high: int | None = None) -> Dim:
    if isinstance(value, int) or (dims.as_name(value) and not low):
        return value
    most = dims.bounds(value)[1]
    name = code.define("const Index", integer(value))
    return dims.lift(Name(name, low, max(low, most if high is None else min(high, most))))
