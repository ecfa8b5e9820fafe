"""How an index moves along an axis, which says whether a load is a vector, a splat or a gather."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from luminal.ir import dims
from luminal.ir.dims import Dim, Name
from luminal_compiler.terms import Axis
from luminal_compiler.tiles import Step


@lru_cache(maxsize=1 << 14)
def slope(index: Dim, name: Name) -> Dim | None:
    """How much `index` grows with `name`, if that is the same everywhere."""
    rates: list[Dim] = []
    for monomial, coefficient in dims.terms(index):
        others = [dims.lift(factor) for factor in monomial if factor != name]
        if name in dims.names(*others) or len(monomial) - len(others) > 1:
            return None
        if name in monomial:
            rates.append(coefficient * dims.product(others))
    return dims.total(rates)


@lru_cache(maxsize=1 << 14)
def lane_slope(index: Dim, axis: Axis, lanes: int) -> Dim | None:
    """The slope of `index` along `axis` within each aligned run of `lanes`."""
    if (whole := slope(index, axis)) is not None:
        return whole
    lane, run = Name("lane", 0, lanes - 1), Name("run", 0, axis.high)
    return slope(dims.substitute(index, {axis: lanes * dims.lift(run) + dims.lift(lane)}), lane)


def divisions(step: Step) -> Iterator[dims.Call]:
    """The parts of its indices that are not polynomials."""
    for part in step.parts:
        for index in (part.index, *part.guards):
            yield from (factor for factor in dims.factors(index) if isinstance(factor, dims.Call))
