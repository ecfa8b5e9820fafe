"""Turning a function that reads values from around it into the closed body of a scan."""

from collections.abc import Iterator, Sequence

from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.conditions import sizes_in
from luminal.ir.dims import Dim
from luminal.ir.node import Loop, Node, postorder, toposort
from luminal.ir.ops import POINTWISE, VIEWS, Op

# Passing these into a loop would spell out in memory what costs nothing to say again inside it.
_FREE = VIEWS | {Op.CONSTANT, Op.FULL, Op.IOTA}


def close_loop(
    count: Dim,
    parameters: Sequence[Node],
    initial: Sequence[Node],
    results: Sequence[Node],
    keys: Iterator[int],
) -> list[Node]:
    """A scan's results, given a body that may read values from outside.

    What does not depend on `parameters` is computed once, before the loop, and passed in. Only
    weights stay inside, with their casts, because the compiler packs what it sees to be constant.
    """
    varying, weights = set(parameters), set[Node]()
    for node in toposort(results):
        if not varying.isdisjoint(node.sources):
            varying.add(node)
        elif node.op in _FREE | POINTWISE and weights.issuperset(node.sources) and _is_fixed(node):
            weights.add(node)

    def stays(node: Node) -> bool:
        return node in varying or node in weights or node.op in _FREE

    inside: dict[Node, Node] = {}
    captured: list[Node] = []
    for node in postorder(results, lambda node: node.sources if stays(node) else ()):
        if stays(node):
            inside[node] = p.with_sources(node, [inside[source] for source in node.sources])
        else:
            inside[node] = p.parameter(next(keys), node.shape, node.dtype)
            captured.append(node)
    declared = (*parameters, *(inside[node] for node in captured))
    loop = Loop(count, len(initial), declared, tuple(inside[node] for node in results))
    scanned = p.scan(loop, (*initial, *captured))
    return [p.result(scanned, index) for index in range(len(results))]


def _is_fixed(node: Node) -> bool:
    return not dims.names(*sizes_in(node))
