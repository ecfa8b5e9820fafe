"""A stage that is to be padded, joined to others or returned is stored in its place from the start.

What would have been a copy of all of it then only has to write what lies around it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal_compiler.lowering.layout import Layout
from luminal_compiler.lowering.partition import Group
from luminal_compiler.lowering.stages import Stage
from luminal_compiler.terms import ROW_MAJOR, Axis, Form, Term, View, as_index, extent

Index: TypeAlias = tuple[tuple[Axis, Dim], ...]


@dataclass(frozen=True)
class Margin:
    inner: Axis
    outer: Axis
    before: int
    after: int


@dataclass(frozen=True)
class Padded:
    """`term`, whose memory also serves as that of the term within it."""

    term: Term
    margins: tuple[Margin, ...]
    zeros: bool
    """Whether the margins hold zeros, and not the other parts of a concatenation."""

    def point(self, inner: Mapping[Axis, Dim]) -> list[Dim]:
        at = {margin.outer: inner[margin.inner] + margin.before for margin in self.margins}
        return [at[axis] for axis in self.term.axes]

    def borders(self) -> Iterator[tuple[Axis, Dim, int]]:
        """The axis, the start and the length of each slab of zeros."""
        for margin in self.margins:
            sides = (0, margin.before), (extent(margin.outer) - margin.after, margin.after)
            yield from ((margin.outer, start, length) for start, length in sides if length)


def find_padded(
    groups: Sequence[Group], layouts: Mapping[Stage, Layout], joins: bool
) -> dict[Term, Padded]:
    """By the term within. Unless `joins`, nothing but zeros lies around it."""
    stages = {stage.term: stage for group in groups for stage in group.stages}
    alone = [group.stages[0].term for group in groups if len(group.stages) == 1]
    offers = [offer for term in alone for offer in _within_zeros(term)]
    offers += [offer for term in alone if joins for offer in _within_join(term, stages)]
    offers += [offer for term in alone if joins for offer in _within_result(term)]
    found: dict[Term, Padded] = {}
    for inner, padded in offers:
        if inner not in stages or inner.op in (*ROW_MAJOR, Op.CONTIGUOUS):
            continue
        vectors = layouts[stages[inner]].vector, layouts[stages[padded.term]].vector
        if any((margin.inner, margin.outer) == vectors for margin in padded.margins):
            found.setdefault(inner, padded)
    return found


def _within_zeros(term: Term) -> Iterator[tuple[Term, Padded]]:
    if term.op is not Op.CONTIGUOUS or (view := term.operands[0]).op is not Form.VIEW:
        return
    margins, guards = _margins(view.arg.index, view.axes), set[Dim]()
    for margin in margins:
        at = dims.lift(margin.outer) - margin.before
        sides = (at, margin.before), (margin.inner.high - at, margin.after)
        guards |= {guard for guard, size in sides if size}
    if guards and guards == set(view.arg.guards):
        yield view.operands[0], Padded(term, margins, zeros=True)


def _within_join(term: Term, stored: Container[Term]) -> Iterator[tuple[Term, Padded]]:
    """The terms that a concatenation holds whole, though it may have taken them in slices."""
    if term.op is not Op.SELECT:
        return
    held: dict[tuple[Term, Index], int] = defaultdict(int)
    for inner, view in _parts(term, View(tuple((x, dims.lift(x)) for x in term.axes), ()), stored):
        held[inner, view.index] += _length(view.guards)
    for (inner, index), length in held.items():
        margins = _margins(index, term.axes)
        if [extent(x.inner) for x in margins if x.before or x.after] == [length]:
            yield inner, Padded(term, margins, zeros=False)


def _within_result(term: Term) -> Iterator[tuple[Term, Padded]]:
    """A result that other stages read too has a stage of its own, of which this would be a copy."""
    if term.op is Form.DENSE and set((inner := term.operands[0]).axes) == set(term.axes):
        yield inner, Padded(term, tuple(Margin(x, x, 0, 0) for x in term.axes), zeros=False)


def _parts(term: Term, view: View, stored: Container[Term]) -> Iterator[tuple[Term, View]]:
    """The stored terms that `term` chooses among, each with where and when it is read."""
    at, below = dict(view.index), []
    if term.op is Form.VIEW:
        index = tuple((axis, dims.substitute(to, at)) for axis, to in term.arg.index)
        guards = (dims.substitute(guard, at) for guard in term.arg.guards)
        below = [(term.operands[0], View(index, (*view.guards, *guards)))]
    elif term.op is Op.SELECT and (margin := _margin(term.operands[0], at)) is not None:
        for operand, guard in zip(term.operands[1:], (margin, -1 - margin), strict=True):
            index = tuple((axis, at[axis]) for axis in operand.axes)
            below.append((operand, View(index, (*view.guards, guard))))
    for operand, seen in below:
        yield from [(operand, seen)] if operand in stored else _parts(operand, seen, stored)


def _margin(test: Term, at: Mapping[Axis, Dim]) -> Dim | None:
    """For a comparison of indices, what is negative exactly where it is false."""
    if test.op is Form.VIEW and not test.arg.guards:
        return _margin(test.operands[0], {x: dims.substitute(to, at) for x, to in test.arg.index})
    match test.op, [*map(as_index, test.operands)]:
        case Op.LESS_THAN, [low, high] if low is not None and high is not None:
            return dims.substitute(high - low - 1, at)
    return None


def _length(guards: Sequence[Dim]) -> int:
    """Of the run of one axis in which no guard is negative, or 0 if they say anything else."""
    axis, *others = dims.names(*guards) or [None]
    if axis is None or others or not isinstance(high := axis.high, int):
        return 0
    low = 0
    for guard in guards:
        if isinstance(start := dims.lift(axis) - guard, int):
            low = max(low, start)
        elif isinstance(end := dims.lift(axis) + guard, int):
            high = min(high, end)
        else:
            return 0
    return max(high - low + 1, 0)


def _margins(index: Index, axes: Sequence[Axis]) -> tuple[Margin, ...]:
    """One for each axis, if `index` only shifts them, and by no more than they have room for."""
    margins = []
    for inner, at in index:
        before = -dict(dims.terms(at)).get((), 0)
        outer = dims.as_name(at + before)
        after = None if outer is None else extent(outer) - extent(inner) - before
        if outer is None or not isinstance(after, int) or min(before, after) < 0:
            return ()
        margins.append(Margin(inner, outer, before, after))
    one_to_one = sorted(str(margin.outer) for margin in margins) == sorted(map(str, axes))
    return tuple(margins) if one_to_one else ()
