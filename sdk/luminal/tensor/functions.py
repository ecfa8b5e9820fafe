"""Functions of one number: primitives, and compositions that keep their digits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from luminal.ir.ops import Op
from luminal.tensor.arithmetic import apply, maximum, minimum, promoted, where
from luminal.tensor.promotion import Operand, float_type, result_type, widened

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor

# Beyond this, x² + 1 is x² even in float64, and x² may overflow float32.
_HUGE = 2.0**28
_FRACTION_DEPTH = 20


def _primitive(op: Op) -> Callable[[Tensor], Tensor]:
    return lambda x: apply(op, x, dtype=float_type(x.dtype))


exp = _primitive(Op.EXP)
exp2 = _primitive(Op.EXP2)
expm1 = _primitive(Op.EXPM1)
log = _primitive(Op.LOG)
log2 = _primitive(Op.LOG2)
log1p = _primitive(Op.LOG1P)
sin = _primitive(Op.SIN)
cos = _primitive(Op.COS)
atan = _primitive(Op.ATAN)
tanh = _primitive(Op.TANH)
erf = _primitive(Op.ERF)
sqrt = _primitive(Op.SQRT)
reciprocal = _primitive(Op.RECIP)


def absolute(x: Tensor) -> Tensor:
    if x.dtype.kind in ("bool", "uint"):
        return x
    # The maximum of 0.0 and -0.0 may be either.
    return where(x == 0, 0, maximum(x, -x)) if x.dtype.is_float else maximum(x, -x)


def sign(x: Tensor) -> Tensor:
    positive = (x > 0).to(x.dtype)
    return positive if x.dtype.kind in ("bool", "uint") else where(x < 0, -1, positive)


def signbit(x: Tensor) -> Tensor:
    """True for -0.0 too, and false for every NaN."""
    return (x < 0) | (reciprocal(x) < 0)


def square(x: Tensor) -> Tensor:
    return x**2


def floor(x: Tensor) -> Tensor:
    return apply(Op.FLOOR, x) if x.dtype.is_float else x


def ceil(x: Tensor) -> Tensor:
    return -floor(-x) if x.dtype.is_float else x


def trunc(x: Tensor) -> Tensor:
    return where(x < 0, ceil(x), floor(x)) if x.dtype.is_float else x


def nearest(x: Tensor, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    if not x.dtype.is_float or not decimals:
        return apply(Op.ROUND, x) if x.dtype.is_float else x
    wide, scale = x.to(x.dtype.wide), 10.0 ** abs(decimals)
    rounded = nearest(wide * scale) / scale if decimals > 0 else nearest(wide / scale) * scale
    return rounded.to(x.dtype)


def frac(x: Tensor) -> Tensor:
    return x - trunc(x)


def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if not x.dtype.is_float:
        return x
    lowest, highest = x.dtype.finite_range
    result = where(x == math.inf, highest if posinf is None else posinf, x)
    result = where(x == -math.inf, lowest if neginf is None else neginf, result)
    return where(x.isnan(), nan, result)


@widened
def rsqrt(x: Tensor) -> Tensor:
    return reciprocal(sqrt(x))


@widened
def log10(x: Tensor) -> Tensor:
    return log2(x) * math.log10(2)


@widened
def sigmoid(x: Tensor) -> Tensor:
    return reciprocal(1 + exp(-x))


@widened
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return log(x / (1 - x))


@widened
def erfc(x: Tensor) -> Tensor:
    """`1 - erf(x)` has no digits left in the tail, where Laplace's continued fraction converges."""
    fraction = wide = x.double()
    for depth in range(_FRACTION_DEPTH, 0, -1):
        fraction = wide + depth / 2 / fraction
    tail = exp(-wide * wide) / (fraction * math.sqrt(math.pi))
    return where(wide > 3, tail, 1 - erf(wide)).to(x.dtype)


@widened
def tan(x: Tensor) -> Tensor:
    return sin(x) / cos(x)


@widened
def asin(x: Tensor) -> Tensor:
    return atan(x / sqrt((1 - x) * (1 + x)))


@widened
def acos(x: Tensor) -> Tensor:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


@widened
def sinh(x: Tensor) -> Tensor:
    return where(absolute(x) < 1, (expm1(x) - expm1(-x)) / 2, _half_exp(x) - _half_exp(-x))


@widened
def cosh(x: Tensor) -> Tensor:
    return _half_exp(x) + _half_exp(-x)


@widened
def asinh(x: Tensor) -> Tensor:
    size = where(x < 0, -x, x)
    moderate = log1p(size + x * x / (1 + sqrt(1 + x * x)))
    result = where(size > _HUGE, log(size) + math.log(2), moderate)
    return where(x < 0, -result, result)


@widened
def acosh(x: Tensor) -> Tensor:
    return where(x > _HUGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


@widened
def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) / 2


def atan2(y: Operand, x: Operand) -> Tensor:
    dtype = float_type(result_type(y, x))
    y, x = promoted(dtype.wide, y, x)
    rise, run = (where(signbit(side), -side, side) for side in (y, x))
    steep = rise > run
    slope = where(steep, run, rise) / where(steep, rise, run)
    # 0 / 0 and inf / inf have angles too.
    angle = atan(where((rise == run) & slope.isnan(), sign(rise), slope))
    angle = where(steep, math.pi / 2 - angle, angle)
    angle = where(signbit(x), math.pi - angle, angle)
    return where(signbit(y), -angle, angle).to(dtype)


def hypot(a: Operand, b: Operand) -> Tensor:
    dtype = float_type(result_type(a, b))
    a, b = map(absolute, promoted(dtype.wide, a, b))
    long, short = maximum(a, b), minimum(a, b)
    length = long * sqrt(1 + where(a == b, 1, short / long) ** 2)
    return where(a.isinf() | b.isinf(), math.inf, length).to(dtype)


def copysign(a: Operand, b: Operand) -> Tensor:
    a, b = promoted(float_type(result_type(a, b)), a, b)
    return where(signbit(b), -absolute(a), absolute(a))


def logaddexp(a: Operand, b: Operand) -> Tensor:
    dtype = float_type(result_type(a, b))
    a, b = promoted(dtype.wide, a, b)
    gap = where(a == b, 0, minimum(a, b) - maximum(a, b))
    return (maximum(a, b) + log1p(exp(gap))).to(dtype)


def _half_exp(x: Tensor) -> Tensor:
    """`exp(x) / 2`, which is finite for a while after `exp(x)` is not."""
    root = exp(x / 2)
    return root / 2 * root
