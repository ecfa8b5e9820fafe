"""Stages 1 to 4 for a whole program: its plans, each with the schedules that the estimate likes."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from luminal.ir.node import Node
from luminal_compiler.backend import Backend
from luminal_compiler.lowering.partition import Reach, partition
from luminal_compiler.lowering.plan import Plan
from luminal_compiler.lowering.planner import Planner, learnt, size_names
from luminal_compiler.precision.lossless import with_halved_weights
from luminal_compiler.rewriting.egraph import RULES
from luminal_compiler.rewriting.extract import EGraph, Extraction
from luminal_compiler.rewriting.naming import name_axes
from luminal_compiler.rewriting.simplify import simplify
from luminal_compiler.terms import Sizes
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.tuning.space import Choice, Space
from luminal_compiler.workshop import AnyWorkshop, Scheduled


class Drafts:
    def __init__(
        self, workshop: AnyWorkshop, backend: Backend, rules: tuple[str, ...] = RULES
    ) -> None:
        self._workshop, self._machine, self._rules = workshop, backend.machine, rules
        self.buckets = choose_buckets(workshop.program, backend.loads)
        self._names = size_names(workshop.program)
        self._sizes = [
            {str(new): sizes[old.name] for old, new in self._names.items()}
            for sizes in self.buckets
        ]
        self._extractions: dict[tuple[Node, ...], Extraction] = {}

    def partitions(self, alternatives: bool) -> list[list[Scheduled]]:
        """For each bucket, the default plan, and then any that cut it into other kernels."""
        started = [
            {plan: self._start(plan) for plan in self._plans(sizes, alternatives)}
            for sizes in self._sizes
        ]
        return [[self._settle(*draft) for draft in drafts.items()] for drafts in started]

    def _extract(self, roots: tuple[Node, ...]) -> Extraction:
        """One extraction serves every bucket, so that they all read the same weights."""
        if roots not in self._extractions:
            gpu, paged = self._machine.gpu, self._workshop.program.paging
            nodes = with_halved_weights(roots) if paged and not gpu else roots
            terms = name_axes(simplify(nodes, gpu), self._names)
            self._extractions[roots] = EGraph(terms, self._rules).cheapest(self._sizes[-1])
        return self._extractions[roots]

    def _plans(self, sizes: Sizes, alternatives: bool) -> Iterator[Plan]:
        def plan(reach: Reach) -> Plan:
            program = self._workshop.program
            return Planner(program, self._extract, sizes, reach, self._machine).plan()

        yield plan(min(Reach))
        distinct: dict[Hashable, Reach] = {}
        for reach in Reach if alternatives else ():
            distinct.setdefault(self._cuts(sizes, reach), reach)
        yield from map(plan, [*distinct.values()][1:])

    def _cuts(self, sizes: Sizes, reach: Reach) -> Hashable:
        """What decides a plan's kernels, and costs far less to find than they do."""
        weights = learnt(self._workshop.program)
        return tuple(
            (group.grid, *(stage.term for stage in group.stages))
            for extraction in self._extractions.values()
            for group in partition(extraction, sizes, self._machine, reach, weights)
        )

    def _start(self, plan: Plan) -> dict[Space, Iterable[Choice]]:
        """Each kernel goes to the toolchain at once, which works while the next is scheduled."""
        workshop, rankings = self._workshop, dict[Space, Iterable[Choice]]()
        for kernel in plan.kernels:
            space = workshop.space(plan, kernel)
            best = next(others := workshop.estimator(space).ranked())
            workshop.start([workshop.source(space, best).text])
            rankings[space] = chain([best], others)
        return rankings

    def _settle(self, plan: Plan, rankings: dict[Space, Iterable[Choice]]) -> Scheduled:
        return Scheduled(plan, {x.kernel: self._frugal(x, rankings[x]) for x in rankings})

    def _frugal(self, space: Space, ranking: Iterable[Choice]) -> Choice:
        """The first that spills no registers. If all do, a slow kernel is better than none."""
        spills = {}
        for choice in ranking:
            spills[choice] = self._workshop.spills(space, choice)
            if not spills[choice]:
                break
        return min(spills, key=spills.__getitem__)
