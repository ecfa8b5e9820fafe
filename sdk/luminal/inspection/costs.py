"""Arithmetic and memory, counted on the graph as it is written, before any fusion."""

import math
from collections.abc import Container, Iterable, Mapping

from luminal.ir import dims
from luminal.ir.node import Node, toposort
from luminal.ir.ops import ELEMENTWISE, REDUCTIONS, VIEWS, Op


def varying(roots: Iterable[Node]) -> list[Node]:
    """The nodes that depend on an input, sources first. The rest is known before any call."""
    found: dict[Node, None] = {}
    for node in toposort(roots):
        if node.op in (Op.INPUT, Op.PARAMETER, Op.SCAN) or any(s in found for s in node.sources):
            found[node] = None
    return list(found)


def is_contraction(node: Node) -> bool:
    """A sum of a product, which is how a matmul or a convolution is written."""
    return node.op is Op.SUM_REDUCE and node.sources[0].op is Op.MUL


def flops(node: Node, sizes: Mapping[str, int]) -> int:
    """One for each element of a floating-point operation, so two for a multiply-add."""
    if node.op is Op.SCAN:
        body = sum(flops(inner, sizes) for inner in varying(node.arg.results))
        return dims.evaluate(node.arg.count, sizes) * body
    if (node.op in ELEMENTWISE or node.op in REDUCTIONS) and node.sources[0].dtype.is_float:
        return _elements(node.sources[0], sizes)
    return 0


def peak_bytes(
    roots: Iterable[Node], sizes: Mapping[str, int], caches: Container[Node] = ()
) -> int:
    """The most that inputs and results take at once, but for views, summed products and caches."""
    roots = list(roots)
    nodes = varying(roots)
    summed = {node.sources[0] for node in nodes if is_contraction(node)}
    holders: dict[Node, set[Node]] = {}
    last_read: dict[Node, int] = {}
    for time, node in enumerate(nodes):
        read = {holder for source in node.sources for holder in holders.get(source, ())}
        holders[node] = read if node.op in VIEWS or node in summed else {node}
        last_read |= dict.fromkeys(read, time)
    for root in roots:
        last_read |= dict.fromkeys(holders.get(root, ()), len(nodes))

    freed = [0] * (len(nodes) + 1)
    held = peak = 0
    for time, node in enumerate(nodes):
        if node in holders[node] and node.op is not Op.SCAN and node not in caches:
            nbytes = _elements(node, sizes) * node.dtype.itemsize
            held += nbytes
            freed[last_read[node]] += nbytes
        peak = max(peak, held)
        held -= freed[time]
    return peak


def _elements(node: Node, sizes: Mapping[str, int]) -> int:
    return math.prod(dims.evaluate(size, sizes) for size in node.shape)
