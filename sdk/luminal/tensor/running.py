"""Running totals and extremes along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType, Scalar
from luminal.tensor.arithmetic import where
from luminal.tensor.gathering import read
from luminal.tensor.joining import positions
from luminal.tensor.ordering import Found
from luminal.tensor.promotion import DTypeLike, float_type
from luminal.tensor.reductions import mirrored, total_type
from luminal.tensor.shapes import axis_of

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor

_LONGEST_SWEEP = 2048
_BLOCK = 256


@dataclass(frozen=True)
class _Rule:
    """`combine` takes the earlier values and then the later ones. `start` is its identity."""

    start: tuple[Scalar, ...]
    combine: Callable[..., Sequence[Tensor]]
    associative: bool = True


def cumsum(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    rule = _Rule((0,), lambda a, b: [a + b])
    return _running(rule, dim, x.to(dtype or total_type(x.dtype)))[0]


def cumprod(x: Tensor, dim: int, *, dtype: DTypeLike | None = None) -> Tensor:
    x = x.to(dtype or total_type(x.dtype))
    # A block's own product of floats may overflow, and then turn an earlier zero into NaN.
    return _running(_Rule((1,), lambda a, b: [a * b], not x.dtype.is_float), dim, x)[0]


def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    rule = _Rule((-math.inf,), lambda a, b: [a.logaddexp(b)])
    return _running(rule, dim, x.to(float_type(x.dtype)))[0]


def cummax(x: Tensor, dim: int) -> Found:
    """Of equal elements the last counts, as in PyTorch."""

    def combine(best: Tensor, place: Tensor, rival: Tensor, other_place: Tensor) -> list[Tensor]:
        wins = (rival >= best) | rival.isnan()
        return [where(wins, rival, best), where(wins, other_place, place)]

    places = positions(x, axis_of(x.shape, dim)).expand_as(x) if x.ndim else x.graph.full((), 0)
    return Found(*_running(_Rule((x.dtype.lowest, 0), combine), dim, x, places))


def cummin(x: Tensor, dim: int) -> Found:
    values, indices = cummax(mirrored(x), dim)
    return Found(mirrored(values), indices)


def _running(rule: _Rule, dim: int, *tensors: Tensor) -> Sequence[Tensor]:
    if not tensors[0].ndim:
        return tensors
    rows = [x.movedim(dim, 0) for x in tensors]
    count = rows[0].shape[0]
    if rule.associative and dims.bounds(count)[1] > _LONGEST_SWEEP:
        results = _in_blocks(rule, rows)
    else:
        results = _sweep(rule, rows, count)[1]
    return [y.to(x.dtype).movedim(0, dim) for x, y in zip(tensors, results, strict=True)]


def _in_blocks(rule: _Rule, rows: Sequence[Tensor]) -> Sequence[Tensor]:
    """All blocks are swept at once, then their totals: few steps, each of many elements."""
    count = rows[0].shape[0]
    blocks, steps = dims.ceil_div(count, _BLOCK), dims.minimum(count, _BLOCK)
    cut = [_padded(x, blocks * _BLOCK).unflatten(0, (blocks, _BLOCK)).transpose(0, 1) for x in rows]
    totals, within = _sweep(rule, cut, steps)
    before = _sweep(rule, totals, blocks, lagging=True)[1]
    combined = rule.combine(*before, *within)
    return [_padded(x, _BLOCK).transpose(0, 1).flatten(0, 1).narrow(0, 0, count) for x in combined]


def _sweep(
    rule: _Rule, rows: Sequence[Tensor], steps: Dim, *, lagging: bool = False
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The last values, and those after each step along the first axis, or else before each."""

    def step(index: Tensor, *sofar: Tensor) -> Sequence[Tensor]:
        following = rule.combine(*sofar, *(read(x, [0], [index]).to(_carried(x)) for x in rows))
        return *following, *(sofar if lagging else following)

    graph = rows[0].graph
    start = (graph.full(x.shape[1:], v, _carried(x)) for x, v in zip(rows, rule.start, strict=True))
    results = graph.scan(steps, step, *start)
    return results[: len(rows)], results[len(rows) :]


def _carried(x: Tensor) -> DType:
    """A float32 total would lose three digits over a million elements."""
    return DType.FLOAT64 if x.dtype.is_float else x.dtype


def _padded(x: Tensor, size: Dim) -> Tensor:
    return x.wrap(p.pad(x.node, 0, 0, size - x.shape[0]))
