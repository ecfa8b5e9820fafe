"""A contraction of an enlarged image, one pixel at a time, is that of the image, enlarged.

A feature pyramid joins such an image to another first. There each half gets a sum of its own.
"""

from __future__ import annotations

from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.node import Node, beneath
from luminal.ir.ops import VIEWS, Op
from luminal_compiler.rewriting import indexing
from luminal_compiler.terms import new_axis


def enlarge_last(node: Node) -> Node:
    """`node` with fewer products, if it is such a contraction with a weight."""
    if node.op is not Op.SUM_REDUCE or node.dtype not in (DType.FLOAT32, DType.FLOAT64):
        return node
    match node.sources[0].op, node.sources[0].sources:
        case Op.MUL, (x, weight) if weight.op is Op.EXPAND:
            if beneath(weight).op is Op.CONSTANT:
                return _smaller(x, weight.sources[0], node.arg) or node
    return node


def _smaller(x: Node, weight: Node, summed: tuple[int, ...]) -> Node | None:
    if run := _run(x, weight, summed):
        place, times = run
        x = p.slice(x, place, 0, x.shape[place] // times, times)
        total = _smaller(x, weight, summed) or _contracted(x, weight, summed)
        return _repeated(total, place - sum(axis < place for axis in summed), times)
    halves = _halves(x, weight, summed)
    totals = [_smaller(*half, summed) for half in halves]
    if not any(totals):
        return None
    pairs = zip(totals, halves, strict=True)
    return p.elementwise(Op.ADD, *(total or _contracted(*half, summed) for total, half in pairs))


def _run(x: Node, weight: Node, summed: tuple[int, ...]) -> tuple[int, int] | None:
    """An axis along which the sum comes out the same so many times in a row."""
    axes, index, guards = indexing.trace_all(x)
    for place, axis in enumerate(axes):
        if place in summed or weight.shape[place] != 1:
            continue
        for times in (n for at in index if axis in dims.names(at) for n in dims.divisors(at)):
            if not isinstance(times, int) or times < 2 or x.shape[place] % times != 0:
                continue
            whole, phase = new_axis("whole", x.shape[place] // times), new_axis("phase", times)
            point = {axis: times * dims.lift(whole) + dims.lift(phase)}
            if phase not in dims.names(*(dims.substitute(at, point) for at in (*index, *guards))):
                return place, times
    return None


def _halves(x: Node, weight: Node, summed: tuple[int, ...]) -> list[tuple[Node, Node]]:
    """Both operands on each side of a seam, if `x` is a concatenation along a summed axis."""
    if (choice := beneath(x)).op is not Op.SELECT:
        return []
    (axes, index, _), (test, *options) = indexing.trace_all(x), choice.sources
    if (margin := _margin(test, index)) is None:
        return []
    for place in summed:
        seam, size = margin + dims.lift(axes[place]), weight.shape[place]
        if isinstance(seam, int) and isinstance(size, int) and 0 < seam < size:
            return [
                (p.slice(_over(x, option), place, *span), p.slice(weight, place, *span))
                for option, span in zip(options, [(0, seam), (seam, size - seam)], strict=True)
            ]
    return []


def _margin(test: Node, point: list[Dim]) -> Dim | None:
    """For a comparison of a position with a number, what is positive exactly where it holds."""
    comparison = beneath(test)
    point, guards = indexing.trace(test, point, lambda size: size)
    if guards or comparison.op is not Op.LESS_THAN:
        return None
    (index, guards), (_, more) = (indexing.trace(x, point, lambda n: n) for x in comparison.sources)
    position, number = map(beneath, comparison.sources)
    if guards or more or (position.op, number.op) != (Op.IOTA, Op.FULL):
        return None
    start, step = position.arg
    return number.arg - start - step * index[0] if number.dtype is DType.INT64 else None


def _over(view: Node, other: Node) -> Node:
    """The same view of another value."""
    return p.with_sources(view, [_over(view.sources[0], other)]) if view.op in VIEWS else other


def _contracted(x: Node, weight: Node, summed: tuple[int, ...]) -> Node:
    return p.reduce(Op.SUM_REDUCE, p.elementwise(Op.MUL, x, p.expand(weight, x.shape)), summed)


def _repeated(x: Node, axis: int, times: int) -> Node:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = p.expand(p.reshape(x, (*before, size, 1, *after)), (*before, size, times, *after))
    return p.reshape(copies, (*before, size * times, *after))
