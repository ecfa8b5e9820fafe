"""Bounds on indices and lengths that depend on the dynamic sizes alone, and grow with them."""

import re
from functools import lru_cache

from luminal.ir import dims
from luminal.ir.dims import Call, Dim, Factor, Name


@lru_cache(maxsize=1 << 14)
def magnitude(value: Dim) -> Dim:
    """At least `abs(value)`, wherever its axes are."""
    return dims.total(abs(c) * dims.product(map(_factor, m)) for m, c in dims.terms(value))


def is_size(name: Name) -> bool:
    """The planner calls the dynamic sizes `d0`, `d1`, …"""
    return re.fullmatch(r"d\d+", name.name) is not None


def _factor(factor: Factor) -> Dim:
    match factor:
        case Name():
            return dims.lift(factor) if is_size(factor) else magnitude(factor.high)
        case Call("//", left, int(divisor)):
            return magnitude(left) // divisor + (dims.bounds(left)[0] < 0)
        case Call("//", left, _):
            return magnitude(left)
        case Call("%", _, divisor):
            return magnitude(divisor)
        case Call("min", left, right) if factor.bounds[0] >= 0:
            return dims.minimum(magnitude(left), magnitude(right))
    return dims.maximum(magnitude(factor.left), magnitude(factor.right))
