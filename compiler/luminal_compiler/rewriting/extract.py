"""Stage 3a: choose one spelling for each class of the e-graph, and rebuild the terms.

egglog's own extractor counts a shared term once for each use. This one starts from the graph as it
was written, and keeps any change of one class that lowers the cost of all that stays in use.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from luminal.ir import dims
from luminal.ir.dtypes import DType
from luminal.ir.node import postorder
from luminal.ir.ops import Op
from luminal_compiler import weights
from luminal_compiler.child import CHILD
from luminal_compiler.rewriting import egraph
from luminal_compiler.rewriting.facts import Facts
from luminal_compiler.terms import (
    NONPOSITIVE,
    REDUCING,
    Axis,
    Form,
    Hoisted,
    Reduction,
    Rescale,
    Sizes,
    Term,
    cost,
    extent,
    volume,
)

_SATURATION_SECONDS = 120


@dataclass(frozen=True)
class Fusions:
    """What `rules/fusion.egg` allows."""

    inlines: frozenset[Term]
    feeds_dot: frozenset[Term]
    finishes: frozenset[tuple[Term, ...]]
    shares_tile: frozenset[tuple[Term, ...]]


@dataclass(frozen=True)
class Extraction:
    roots: tuple[Term, ...]
    fusions: Fusions
    made_by: Mapping[Term, str]
    """The rule behind each term that the graph did not spell that way."""


@dataclass(frozen=True)
class _Spelling:
    op: Op | Form
    operands: tuple[int, ...]
    reduction: Reduction | None = None


class EGraph:
    """All that the rules found equal to the terms under `roots`."""

    def __init__(self, roots: Sequence[Term], rules: Sequence[str] = egraph.RULES) -> None:
        self._facts = facts = Facts(roots)
        self._tables = CHILD.call(
            _SATURATION_SECONDS, egraph.saturate, facts.tables, list(facts.axis_sets), rules
        )
        self._class = {facts.terms[number]: eclass for number, eclass in self._tables["Id"]}
        self._roots = [self._class[root] for root in roots]
        self._written: dict[int, Term] = {}
        self._spellings: dict[int, list[_Spelling]] = defaultdict(list)
        for term in facts.terms:
            self._written.setdefault(self._class[term], term)
            operands = tuple(self._class[operand] for operand in term.operands)
            reduction = term.arg if term.op is Form.REDUCE else None
            self._add(self._class[term], _Spelling(term.op, operands, reduction))
        for over, a, b, eclass in self._tables["Dot"]:
            self._add(eclass, _Spelling(Form.DOT, (a, b), self._reduction("add", over)))
        for op, over, a, eclass in self._tables["Reduce"]:
            self._add(eclass, _Spelling(Form.REDUCE, (a,), self._reduction(op, over)))
        for op, a, b, eclass in self._tables["Binary"]:
            self._add(eclass, _Spelling(Op(op), (a, b)))
        for test, a, b, eclass in self._tables["Where"]:
            self._add(eclass, _Spelling(Op.SELECT, (test, a, b)))
        self._axes: dict[int, tuple[Axis, ...]] = {}
        self._plain: set[int] = set()
        for eclass in postorder(self._spellings, lambda c: self._spellings[c][0].operands):
            self._analyse(eclass)

    def cheapest(self, sizes: Sizes) -> Extraction:
        choice = {eclass: spellings[0] for eclass, spellings in self._spellings.items()}
        uses: Counter[int] = Counter()

        def price(eclass: int) -> float:
            spelling = choice[eclass]
            over = spelling.reduction.over if spelling.reduction else ()
            points = volume((*self._axes[eclass], *over), sizes)
            return 0 if eclass in self._plain else points * cost(spelling.op)

        def count(classes: Sequence[int], change: int) -> float:
            """Add or drop a use of each class. Returns the price of what came or went."""
            total, pending = 0.0, list(classes)
            while pending:
                uses[eclass := pending.pop()] += change
                if uses[eclass] == (1 if change > 0 else 0):
                    total += price(eclass)
                    pending += choice[eclass].operands
            return total

        def switch(eclass: int, new: _Spelling) -> float:
            old, before = choice[eclass], price(eclass)
            choice[eclass] = new
            return price(eclass) + count(new.operands, 1) - before - count(old.operands, -1)

        count(self._roots, 1)
        improved = True
        while improved:
            improved = False
            for eclass in self._axes:  # Operands come first.
                for other in self._spellings[eclass]:
                    if uses[eclass] and other != (old := choice[eclass]):
                        if switch(eclass, other) < 0:
                            improved = True
                        else:
                            switch(eclass, old)
        return self._build(choice)

    def arbitrary(self, seed: int) -> Extraction:
        """Any extraction must give the same results; this is how tests get at the others."""
        pick = random.Random(seed).choice
        return self._build({eclass: pick(self._spellings[eclass]) for eclass in self._axes})

    def _add(self, eclass: int, new: _Spelling) -> None:
        spellings = self._spellings[eclass]
        if all((old.op, old.operands) != (new.op, new.operands) for old in spellings):
            spellings.append(new)

    def _reduction(self, op: str, over: frozenset[int]) -> Reduction:
        return Reduction(Op(op), tuple(a for a, n in self._facts.axes.items() if n in over))

    def _analyse(self, eclass: int) -> None:
        spelling, written = self._spellings[eclass][0], self._written.get(eclass)
        if written is not None:
            self._axes[eclass] = written.axes
            self._plain.update([eclass] if weights.is_plain(written) else [])
            return
        operands = [self._axes[operand] for operand in spelling.operands]
        over = spelling.reduction.over if spelling.reduction else ()
        order = sorted(operands, key=len, reverse=True) if not over else operands
        axes = dict.fromkeys(axis for axes in order for axis in axes if axis not in over)
        self._axes[eclass] = tuple(axes)
        if not over and self._plain.issuperset(spelling.operands) and len(axes) == len(order[0]):
            self._plain.add(eclass)

    def _build(self, choice: dict[int, _Spelling]) -> Extraction:
        skips = defaultdict(list)
        for eclass, number in sorted(self._tables["skips"]):
            limit = self._facts.limits[max(number, ~number)]
            skips[eclass].append(replace(limit, presumed=number < 0))
        rescales = {eclass: rest for eclass, *rest in self._tables["rescales"]}
        weighing = {eclass for (eclass,) in self._tables["weighs"]}
        built: dict[int, Term] = {}
        made_by: dict[Term, str] = {}
        for eclass in postorder(self._roots, lambda eclass: choice[eclass].operands):
            spelling, written, axes = choice[eclass], self._written.get(eclass), self._axes[eclass]
            operands = tuple(built[operand] for operand in spelling.operands)
            dtype = written.dtype if written else operands[-1].dtype
            dtype = DType.BOOL if spelling.op is Op.LESS_THAN else dtype
            arg = written.arg if written and written.op is spelling.op else None
            hoisted = written and written.op is Form.REDUCE and spelling.op not in REDUCING
            if written and hoisted:
                arg = Hoisted(dims.product(map(extent, written.arg.over)))
            elif eclass in weighing:
                arg = NONPOSITIVE
            elif spelling.op in REDUCING:
                assert spelling.reduction is not None
                limits = tuple(
                    replace(limit, bound=built[self._class[limit.bound]])
                    if limit.bound in self._class
                    else limit
                    for limit in skips[eclass]
                    if limit.axis in spelling.reduction.over
                )
                peak, *factor = rescales.get(eclass, [None])
                rescale = Rescale(built[peak], *factor) if peak in built else None
                arg = replace(spelling.reduction, limits=limits, rescale=rescale)
            if eclass in self._plain and not written:
                built[eclass] = weights.fold(Op(spelling.op), operands, axes)
                made_by[built[eclass]] = "folding into weights"
            else:
                built[eclass] = Term(spelling.op, operands, axes, dtype, arg)
                if spelling.op is Form.DOT:
                    made_by[built[eclass]] = "contraction"
                elif hoisted:
                    made_by[built[eclass]] = "hoisting"

        def allowed(relation: str) -> frozenset[tuple[Term, ...]]:
            rows = (row for row in self._tables[relation] if all(c in built for c in row))
            return frozenset(tuple(built[eclass] for eclass in row) for row in rows)

        singles = (frozenset(t for (t,) in allowed(name)) for name in ("inlines", "feeds-dot"))
        fusions = Fusions(next(singles), next(singles), allowed("finishes"), allowed("shares-tile"))
        return Extraction(tuple(built[root] for root in self._roots), fusions, made_by)
