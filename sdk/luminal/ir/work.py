"""How much one call of a program does, in terms of its sizes and before any fusion."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from luminal.errors import ShapeError
from luminal.ir import dims
from luminal.ir.dims import Dim, Shape
from luminal.ir.node import Node, toposort
from luminal.ir.ops import REDUCTIONS, VIEWS, Op
from luminal.ir.program import Program

_FREE = frozenset({*VIEWS, Op.INPUT, Op.CONSTANT, Op.FULL, Op.PARAMETER})


def runs(roots: Sequence[Node]) -> Iterator[tuple[Node, Dim]]:
    """Each node, and how often it is computed."""
    for node in toposort(roots):
        yield node, 1
        if node.op is Op.SCAN:
            yield from ((inner, node.arg.count * times) for inner, times in runs(node.arg.results))


def steps(program: Program, sizes: Mapping[str, int]) -> int:
    """The nodes that the interpreter computes, with every turn of every loop."""
    return sum(dims.evaluate(times, sizes) for _, times in runs(program.roots))


def operations(program: Program) -> Dim:
    """One for each element that is computed, reduced or scattered, so two for a multiply-add.

    Every shape counts at least once, so this also bounds each index that a kernel works out.
    """
    counts = Counter[tuple[Shape, Dim]]()
    for node, times in runs(program.roots):
        if node.op in _FREE:
            counts[node.shape, 1] = counts[node.shape, 1] or 1
        else:
            counts[_walked(node).shape, times] += 1
    total = dims.total(n * times * dims.product(shape) for (shape, times), n in counts.items())
    if len(dims.terms(total)) > dims.MAX_TERMS:
        raise ShapeError(f"The graph's sizes have over {dims.MAX_TERMS} terms; use simpler sizes.")
    return total


def _walked(node: Node) -> Node:
    if node.op is Op.SCATTER:
        return node.sources[1]
    return node.sources[0] if node.op in REDUCTIONS else node
