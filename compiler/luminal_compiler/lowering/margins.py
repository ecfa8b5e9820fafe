"""A stage that is to be padded is stored with its margins from the start.

What would have been a copy of all of it then only has to write the zeros around it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal_compiler.lowering.layout import Layout
from luminal_compiler.lowering.partition import Group
from luminal_compiler.lowering.stages import Stage
from luminal_compiler.terms import ROW_MAJOR, Axis, Form, Term, extent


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

    def point(self, inner: Mapping[Axis, Dim]) -> list[Dim]:
        at = {margin.outer: inner[margin.inner] + margin.before for margin in self.margins}
        return [at[axis] for axis in self.term.axes]

    def borders(self) -> Iterator[tuple[Axis, Dim, int]]:
        """The axis, the start and the length of each slab of zeros."""
        for margin in self.margins:
            sides = (0, margin.before), (extent(margin.outer) - margin.after, margin.after)
            yield from ((margin.outer, start, length) for start, length in sides if length)


def find_padded(groups: Sequence[Group], layouts: Mapping[Stage, Layout]) -> dict[Term, Padded]:
    """By the term within."""
    stages = {stage.term: stage for group in groups for stage in group.stages}
    found: dict[Term, Padded] = {}
    for first, *others in (group.stages for group in groups):
        if (
            others
            or first.term.op is not Op.CONTIGUOUS
            or first.term.operands[0].op is not Form.VIEW
        ):
            continue
        (view,) = first.term.operands
        (inner,) = view.operands
        if inner not in stages or inner.op in (*ROW_MAJOR, Op.CONTIGUOUS):
            continue
        margins, vectors = _margins(view), (layouts[stages[inner]].vector, layouts[first].vector)
        if any((margin.inner, margin.outer) == vectors for margin in margins):
            found.setdefault(inner, Padded(first.term, margins))
    return found


def _margins(view: Term) -> tuple[Margin, ...]:
    """One for each axis, if `view` is all of its operand with nothing but zeros around it."""
    margins, guards = [], set()
    for inner, at in view.arg.index:
        before = -dict(dims.terms(at)).get((), 0)
        outer = dims.as_name(at + before)
        after = None if outer is None else extent(outer) - extent(inner) - before
        if outer is None or not isinstance(after, int) or min(before, after) < 0:
            return ()
        margins.append(Margin(inner, outer, before, after))
        guards |= {guard for guard, size in ((at, before), (inner.high - at, after)) if size}
    one_to_one = sorted(str(margin.outer) for margin in margins) == sorted(map(str, view.axes))
    return tuple(margins) if one_to_one and guards and guards == set(view.arg.guards) else ()
