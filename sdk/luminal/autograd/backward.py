"""Reverse mode: visit each node after all that read it, and hand its gradient to its sources."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce

from luminal.autograd import loops
from luminal.autograd.derivatives import derivatives
from luminal.autograd.movement import is_sparse
from luminal.graph import Graph
from luminal.ir import primitives as p
from luminal.ir.marks import Mark, mark_of
from luminal.ir.node import Node, postorder
from luminal.ir.ops import Op
from luminal.tensor.tensor import Tensor


class Backward:
    """The way from `roots` back to `wanted`. If `partial`, it ends at the first that it meets."""

    def __init__(
        self, graph: Graph, roots: Sequence[Node], wanted: Collection[Node], partial: bool = False
    ) -> None:
        self._graph, self._wanted = graph, frozenset(wanted)
        self._ends = self._wanted if partial else frozenset()
        self._loops: dict[Node, list[Node]] = {}
        order = postorder(roots, self._children)
        self.reached = self._wanted.intersection(order)
        self._live = dict[Node, None]()
        for node in order:
            if node in self._wanted or any(x in self._live for x in self._children(node)):
                self._live[node] = None

    def run(self, seeds: Iterable[tuple[Node, Tensor]]) -> dict[Node, Tensor]:
        """The gradients that `seeds` lead to. One that is missing is zero."""
        parts: dict[Node, list[Tensor]] = defaultdict(list)
        for node, seed in seeds:
            parts[node].append(seed)
        totals: dict[Node, Tensor] = {}
        for node in reversed(self._live):
            if node in parts:
                totals[node] = _total(parts[node])
            if node in self._ends:
                continue
            for source, part in self._passed_on(node, parts.pop(node, []), totals):
                if part is not None and source in self._live and source.dtype.is_float:
                    assert (part.shape, part.dtype) == (source.shape, source.dtype), node
                    parts[source].append(part)
        return {node: total for node, total in totals.items() if node in self._wanted}

    def _passed_on(
        self, node: Node, parts: Sequence[Tensor], totals: Mapping[Node, Tensor]
    ) -> Iterable[tuple[Node, Tensor | None]]:
        if node.op is Op.SCAN:
            results = (p.result(node, index) for index in range(len(node.arg.results)))
            given = {result.arg: totals[result] for result in results if result in totals}
            varied = [x for x in self._invariants(node) if x in self._live and x.dtype.is_float]
            yield from loops.reverse(node, given, varied, self._within) if given else ()
        elif parts and node.op is not Op.RESULT and self._children(node):
            # Products that share an operand each keep a sum of their own, and stay contractions.
            for part in parts if node.op is Op.EXPAND else [totals[node]]:
                found = derivatives(Tensor(self._graph, node), part)
                yield from zip(_operands(node), found, strict=False)

    def _within(
        self, seeds: Sequence[tuple[Node, Tensor]], wanted: Collection[Node]
    ) -> dict[Node, Tensor]:
        roots = [node for node, _ in seeds]
        return Backward(self._graph, roots, wanted, partial=True).run(seeds)

    def _children(self, node: Node) -> list[Node]:
        """Bools are among them: a function of a comparison has a gradient, which is zero."""
        if node in self._ends or mark_of(node) is Mark.DETACHED:
            return []
        sources: Sequence[Node] = _operands(node)
        if node.op is Op.SCAN:
            sources = [*sources[: node.arg.carried], *self._invariants(node)]
        return [source for source in sources if not source.dtype.is_integer]

    def _invariants(self, scanned: Node) -> list[Node]:
        if scanned not in self._loops:
            self._loops[scanned] = loops.invariants(scanned, self._children, self._wanted)
        return self._loops[scanned]


def _operands(node: Node) -> tuple[Node, ...]:
    """A marked extreme stands in for the primitive beneath it."""
    return node.sources[0].sources if mark_of(node) else node.sources


def _total(parts: Sequence[Tensor]) -> Tensor:
    def add(total: Tensor, part: Tensor) -> Tensor:
        if is_sparse(part.node):  # Its updates need no zeros of their own to land in.
            return total.wrap(p.with_sources(part.node, (total.node, *part.node.sources[1:])))
        return total + part

    return reduce(add, sorted(parts, key=lambda part: is_sparse(part.node)))
