"""Stage 3b: decide which terms are stored. Each is a stage, and the rest are computed in stages.

A stage is one loop nest over its term's axes. It may hold one reduction, its anchor; what it
computes from the anchor's result is the epilogue. A contraction may hold a short one nested in it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal_compiler.rewriting.extract import Extraction
from luminal_compiler.terms import (
    POINTWISE,
    REDUCING,
    Axis,
    Form,
    Sizes,
    Term,
    cost,
    dependencies,
    extent,
    toposort,
    volume,
)

_MAX_DEPTH = 64
_MAX_SITES = 4
_MAX_NESTED = 64
# Storing a value and loading it again costs about this many instructions.
_ROUND_TRIP = 6
_CHEAP_MASK = 14


@dataclass(eq=False)
class Stage:
    term: Term
    anchor: Term | None = None
    nested: Term | None = None
    uses: list[Site] = field(default_factory=list)
    readers: list[Term] = field(default_factory=list)
    """The terms that have this stage's term as an operand."""
    learnt: bool = False
    """Whether it is a weight that training changes, or a contraction with one."""

    @property
    def over(self) -> tuple[Axis, ...]:
        looping = self.term if self.term.op is Op.SCATTER else self.anchor
        return tuple(axis for term in (looping, self.nested) if term for axis in term.arg.over)


@dataclass(frozen=True)
class Site:
    """One place where a term is evaluated."""

    stage: Stage
    part: Literal["value", "body", "bound"]
    index: tuple[tuple[Axis, Dim], ...]
    """The term's axes, as expressions of the stage's."""
    guarded: bool = False

    def keeps(self, axis: Axis) -> bool:
        return (axis, dims.lift(axis)) in self.index


@dataclass(frozen=True)
class _Cone:
    """What would have to be computed again with a term, if it were computed twice."""

    instructions: float
    full_loads: int
    anchored: bool
    """Whether it could be the epilogue of a reduction that nothing else reads."""
    spread: float
    """Its instructions in all, if it loads nothing as large as itself; else infinite."""


def find_stages(extraction: Extraction, sizes: Sizes, learnt: Container[Node]) -> list[Stage]:
    """The stages, each after those that it reads."""
    terms = toposort(extraction.roots)
    readers: dict[Term, list[Term]] = defaultdict(list)
    for term in terms:
        for operand in dict.fromkeys(dependencies(term)):
            readers[operand].append(term)
    cones = _cones(terms, readers)
    sites: dict[Term, dict[Site, None]] = defaultdict(dict)
    depth: dict[Term, int] = {}
    stages = []
    for term in reversed(terms):
        uses = list(sites.pop(term, ()))
        depth[term] = 1 + max((depth[reader] for reader in readers[term]), default=0)
        free = term.op in (Op.FULL, Op.IOTA, Form.VIEW)
        if not free and not (
            depth[term] < _MAX_DEPTH
            and _inlines(term, uses, readers[term], cones.get(term), extraction, sizes)
        ):
            stages.append(Stage(term, uses=uses, readers=readers[term]))
            uses, depth[term] = [Site(stages[-1], "value", _identity(term.axes))], 0
        for site in uses:
            if term.op in REDUCING and site.part == "body":
                site.stage.nested = term
            elif term.op in REDUCING:
                site.stage.anchor = term
            for operand, below in _operand_sites(term, site):
                sites[operand][below] = None
    for stage in stages:
        if stage.term.op is Form.SOURCE and stage.term.arg in learnt:
            dots = (x.stage for x in stage.uses if x.part == "body" and _is_dot(x.stage))
            for marked in (stage, *dots):
                marked.learnt = True
    return stages[::-1]


def _inlines(
    term: Term,
    uses: list[Site],
    readers: list[Term],
    cone: _Cone | None,
    extraction: Extraction,
    sizes: Sizes,
) -> bool:
    allowed = extraction.fusions
    in_registers = len(uses) == 1 and _could_anchor(term, uses[0])
    if len(uses) == 1 and _is_nested(term, uses[0]) and _leads_to_blocks(term):
        return all((reader, term) in allowed.shares_tile for reader in readers)
    if term.op in REDUCING:
        return in_registers and all((reader, term) in allowed.finishes for reader in readers)
    if cone is None or term not in allowed.inlines:
        return False
    if any(site.part == "body" and _is_dot(site.stage) for site in uses):
        return term in allowed.feeds_dot
    if in_registers or cone.spread <= _CHEAP_MASK or (len(uses) == 1 and _joins(term)):
        return True
    if cone.anchored or len(uses) > _MAX_SITES:
        return False
    repeats = sum(_evaluations(site, sizes) for site in uses) / volume(term.axes, sizes)
    extra = cone.instructions * (repeats - 1)
    return repeats <= 1 or (cone.full_loads <= 1 and extra <= _ROUND_TRIP)


def _is_nested(term: Term, site: Site) -> bool:
    """Whether a contraction needs each element of `term` at just one point of its loops."""
    stage = site.stage
    if site.part != "body" or site.guarded or not _is_dot(stage) or stage.nested:
        return False
    spans = set(term.axes) == {*stage.term.axes, *stage.over} and all(map(site.keeps, term.axes))
    return spans and bool(stage.term.axes)


def _leads_to_blocks(term: Term) -> bool:
    """Whether `term` is a short contraction, perhaps shifted, converted and scaled."""
    while term.op in (Op.ADD, Op.CAST, Op.MUL):
        term = term.operands[0]
    if term.op is not Form.DOT or term.arg.limits:
        return False
    length = dims.product(map(extent, term.arg.over))
    return isinstance(length, int) and 0 < length <= _MAX_NESTED


def _joins(term: Term) -> bool:
    """Whether `term` is a concatenation, which only chooses what to load."""
    padded = (operand.op is Form.VIEW and operand.arg.guards for operand in term.operands[1:])
    return term.op is Op.SELECT and all(padded)


def _could_anchor(term: Term, site: Site) -> bool:
    stage = site.stage
    if site.part != "value" or site.guarded or stage.anchor or stage.term.op is Op.SCATTER:
        return False
    return set(term.axes) == set(stage.term.axes) and all(map(site.keeps, term.axes))


def _is_dot(stage: Stage) -> bool:
    return stage.anchor is not None and stage.anchor.op is Form.DOT


def _evaluations(site: Site, sizes: Sizes) -> int:
    term, over = site.stage.term, site.stage.over if site.part == "body" else ()
    looked_up = len(term.operands) - 2 if term.op is Op.SCATTER and site.part == "body" else 0
    return volume((*term.axes[looked_up:], *over), sizes)


def _cones(terms: list[Term], readers: Mapping[Term, list[Term]]) -> dict[Term, _Cone]:
    cones: dict[Term, _Cone] = {}
    for term in terms:
        if term.op not in POINTWISE:
            continue
        instructions = spread = cost(term.op)
        loads, anchored = 0, False
        if term.op is Op.GATHER:
            loads, spread = 1, float("inf")
        for operand in dict.fromkeys(term.operands):
            if operand.op in (Op.FULL, Op.IOTA) or set(operand.axes) != set(term.axes):
                continue
            below, alone = cones.get(operand), len(readers[operand]) == 1
            spread += below.spread if below else float("inf")
            if below and alone:
                instructions, loads = instructions + below.instructions, loads + below.full_loads
            else:
                loads += 1
            anchored |= alone and (below.anchored if below else operand.op in REDUCING)
        cones[term] = _Cone(instructions, loads, anchored, spread)
    return cones


def _operand_sites(term: Term, site: Site) -> Iterator[tuple[Term, Site]]:
    at = dict(site.index)
    guarded = site.guarded or term.op is Op.GATHER
    if term.op is Form.VIEW:
        at = {axis: dims.substitute(to, at) for axis, to in term.arg.index}
        guarded |= bool(term.arg.guards)
    elif term.op is Op.GATHER:
        pairs = zip(term.arg, term.operands[1:], strict=True)
        at |= {axis: dims.substitute(x.arg, at) for axis, x in pairs if x.op is Op.IOTA}
    for position, operand in enumerate(dependencies(term)):
        part = site.part
        if term.op in REDUCING:
            part = "body" if position < len(term.operands) else "bound"
        elif term.op is Op.SCATTER and position > 0:
            part = "body"
        # An axis that the site does not give is one that this term binds.
        index = tuple((axis, at.get(axis, dims.lift(axis))) for axis in operand.axes)
        yield operand, Site(site.stage, part, index, guarded)


def _identity(axes: tuple[Axis, ...]) -> tuple[tuple[Axis, Dim], ...]:
    return tuple((axis, dims.lift(axis)) for axis in axes)
