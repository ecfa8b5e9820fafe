"""Stages 1 to 4 for a whole program: its plans, each with the schedules that the estimate likes."""

from functools import cache

from luminal.ir.node import Node
from luminal_compiler.cpu.estimate import Estimator
from luminal_compiler.lowering.partition import Reach
from luminal_compiler.lowering.plan import Plan
from luminal_compiler.lowering.planner import Planner, size_names
from luminal_compiler.options import Options
from luminal_compiler.rewriting.extract import EGraph, Extraction
from luminal_compiler.rewriting.naming import name_axes
from luminal_compiler.rewriting.simplify import simplify
from luminal_compiler.terms import Sizes
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.workshop import Scheduled, Workshop


class Drafts:
    def __init__(self, workshop: Workshop, options: Options, threads: int) -> None:
        self._workshop, self._options, self._threads = workshop, options, threads
        self.buckets = choose_buckets(workshop.program)
        self._names = size_names(workshop.program)
        self._sizes = [
            {str(new): sizes[old.name] for old, new in self._names.items()}
            for sizes in self.buckets
        ]
        self._extract = cache(self._cheapest)

    def partitions(self, alternatives: bool) -> list[list[Scheduled]]:
        """For each bucket, the default plan, and then any that cut it into other kernels."""
        reaches = list(Reach)[: None if alternatives else 1]
        found = []
        for sizes in self._sizes:
            distinct: dict[object, Plan] = {}
            for plan in (self._plan(sizes, reach) for reach in reaches):
                distinct.setdefault(tuple(plan.kernels), plan)
            found.append([self._scheduled(plan) for plan in distinct.values()])
        return found

    def _cheapest(self, roots: tuple[Node, ...]) -> Extraction:
        """One extraction serves every bucket, so that they all read the same weights."""
        terms = name_axes(simplify(roots), self._names)
        return EGraph(terms, self._options.rules).cheapest(self._sizes[-1])

    def _plan(self, sizes: Sizes, reach: Reach) -> Plan:
        program, target = self._workshop.program, self._workshop.toolchain.target
        return Planner(program, self._extract, sizes, reach, target.machine(self._threads)).plan()

    def _scheduled(self, plan: Plan) -> Scheduled:
        """Each kernel goes to the C compiler at once, which works while the next is scheduled."""
        workshop, choices = self._workshop, {}
        for kernel in plan.kernels:
            space = workshop.space(plan, kernel)
            choices[kernel] = Estimator(space, self._threads).best()
            workshop.toolchain.start([workshop.source(space, choices[kernel]).text])
        return Scheduled(plan, choices)
