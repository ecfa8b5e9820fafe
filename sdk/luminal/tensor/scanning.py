"""Loops with carried values, and the running totals that are built from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.node import Loop, Node, postorder, toposort
from luminal.ir.ops import VIEWS, Op
from luminal.tensor.arithmetic import where
from luminal.tensor.gathering import read
from luminal.tensor.ordering import Found
from luminal.tensor.promotion import DTypeLike, float_type
from luminal.tensor.reductions import mirrored, total_type

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor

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

    What does not depend on `parameters` is computed once, before the loop, and passed in.
    """
    varying = set(parameters)
    for node in toposort(results):
        if not varying.isdisjoint(node.sources):
            varying.add(node)

    def stays(node: Node) -> bool:
        return node in varying or node.op in _FREE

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


def cumsum(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    return _running(x.to(dtype or total_type(x.dtype)), dim, 0, lambda a, b: a + b)


def cumprod(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    return _running(x.to(dtype or total_type(x.dtype)), dim, 1, lambda a, b: a * b)


def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return _running(x.to(float_type(x.dtype)), dim, -math.inf, lambda a, b: a.logaddexp(b))


def cummax(x: Tensor, dim: int) -> Found:
    """Of equal elements the last counts, as in PyTorch."""
    if not x.ndim:
        return Found(x, x.graph.full((), 0))
    rows = x.movedim(dim, 0)

    def step(index: Tensor, best: Tensor, place: Tensor) -> tuple[Tensor, ...]:
        row = read(rows, [0], [index])
        wins = (row >= best) | row.isnan()
        return (where(wins, row, best), where(wins, index, place)) * 2

    start = rows.new_full(rows.shape[1:], x.dtype.lowest), x.graph.full(rows.shape[1:], 0)
    return Found(*(y.movedim(0, dim) for y in x.graph.scan(rows.shape[0], step, *start)[2:]))


def cummin(x: Tensor, dim: int) -> Found:
    values, indices = cummax(mirrored(x), dim)
    return Found(mirrored(values), indices)


def _running(
    x: Tensor, dim: int, start: float, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    if not x.ndim:
        return x
    rows = x.movedim(dim, 0)
    # A float32 total would lose three digits over a million elements.
    carried = DType.FLOAT64 if x.dtype.is_float else x.dtype

    def step(index: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        total = combine(total, read(rows, [0], [index]).to(carried))
        return total, total.to(x.dtype)

    _, totals = x.graph.scan(rows.shape[0], step, x.graph.full(rows.shape[1:], start, carried))
    return totals.movedim(0, dim)
