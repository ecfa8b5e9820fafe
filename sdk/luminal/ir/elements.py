"""What each operation on single elements means, in NumPy.

A float operation is computed in float64 and rounded once to its dtype.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from luminal.ir.dtypes import Array, DType
from luminal.ir.ops import Op

_ERF_STEPS = 256  # Table entries per unit.
_ERF_END = 6  # From here on, erf rounds to 1.


def apply(op: Op, operands: Sequence[Array], dtype: DType) -> Array:
    """A `POINTWISE` operation that gives `dtype`. The operands broadcast as in NumPy."""
    if op is Op.CAST:
        return convert(operands[0], dtype)
    if op is Op.SELECT:
        return np.where(operands[0], operands[1], operands[2])
    if op is Op.CONTIGUOUS:
        return operands[0]
    given = operands[0].dtype
    if given.kind in "biu":
        return np.asarray((_INTEGER_FUNCTIONS.get(op) or FUNCTIONS[op])(*operands))
    if given == np.float32 and op in _CORRECTLY_ROUNDED:
        return np.asarray(FUNCTIONS[op](*operands))
    return convert(np.asarray(FUNCTIONS[op](*map(widen, operands))), dtype)


def widen(x: Array) -> Array:
    """Floats as float64. Integers stay: wrapping at each step equals wrapping at the end."""
    return x if x.dtype.kind in "biu" else x.astype(np.float64, copy=False)


def convert(x: Array, dtype: DType) -> Array:
    """The cast primitive."""
    if x.dtype == dtype.numpy:
        return x
    if dtype is DType.BFLOAT16:
        return _to_bfloat16(x)
    if dtype.is_integer and x.dtype.kind not in "biu":
        low, high = (dtype.numpy.type(limit) for limit in dtype.finite_range)
        x = widen(x)
        inside = np.where((x > low) & (x < high), x, 0).astype(dtype.numpy)
        return np.where(x >= high, high, np.where(x <= low, low, inside))
    return widen(x).astype(dtype.numpy)


def _to_bfloat16(x: Array) -> Array:
    """NumPy goes by way of float32, which rounds twice. Rounding to odd first makes that safe."""
    if x.dtype.kind in "iu" and x.itemsize == 8:
        odd = np.where(x & 0xFFF, x >> 12 | 1, x >> 12) << 12
        x = np.where(np.abs(x.astype(np.float64)) < 2**53, x, odd)
    exact = x.astype(np.float64)
    nearest = exact.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(exact))
    rounded = np.asarray(toward_zero | (nearest != exact)).view(np.float32)
    return rounded.astype(DType.BFLOAT16.numpy)


def _erf(x: Array) -> Array:
    """A Taylor series about the nearest entry of a table."""
    size = np.fmin(np.abs(x), _ERF_END)
    entry = np.rint(size * _ERF_STEPS)
    offset, index = size - entry / _ERF_STEPS, entry.astype(np.intp)
    total: Any = 0.0
    for coefficients in reversed(_erf_series()):
        total = total * offset + coefficients.take(index)
    return np.where(np.isnan(x), x, np.copysign(total, x))


@cache
def _erf_series() -> list[Array]:
    x = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    series = [np.array([math.erf(value) for value in x]), 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    for n in range(5):  # From erf'' = -2x erf'.
        series.append(-2 * ((n + 1) * x * series[n + 1] + n * series[n]) / ((n + 1) * (n + 2)))
    return series


def _power(a: Array, b: Array) -> Array:
    # NumPy takes a lone exponent of 0.5 for a square root, which C's pow is not at -0 and -inf.
    return np.asarray(np.power(np.where((b == 0.5) & ((a == 0) | np.isinf(a)), np.abs(a), a), b))


def _divide(a: Array, b: Array) -> Array:
    quotient = (a - _remainder(a, b)) // _harmless(b)
    return np.where(b == 0, b, np.where(b == -1, -a, quotient))


def _remainder(a: Array, b: Array) -> Array:
    return np.asarray(np.fmod(a, _harmless(b)))


def _harmless(divisor: Array) -> Array:
    """1 in place of the two divisors that can trap."""
    return np.where((divisor == 0) | (divisor == -1), divisor.dtype.type(1), divisor)


def _shift_left(a: Array, count: Array) -> Array:
    return np.where((count >= 0) & (count < 8 * a.itemsize), a << count, a.dtype.type(0))


def _shift_right(a: Array, count: Array) -> Array:
    bits = 8 * a.itemsize
    return np.where((count >= 0) & (count < bits), a >> count, a >> bits - 1 >> 1)


FUNCTIONS: Mapping[Op, Any] = {
    Op.LOG2: np.log2,
    Op.EXP2: np.exp2,
    Op.LOG: np.log,
    Op.EXP: np.exp,
    Op.LOG1P: np.log1p,
    Op.EXPM1: np.expm1,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.ATAN: np.arctan,
    Op.TANH: np.tanh,
    Op.ERF: _erf,
    Op.SQRT: np.sqrt,
    Op.RECIP: np.reciprocal,
    Op.FLOOR: np.floor,
    Op.ROUND: np.rint,
    Op.ADD: np.add,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.MOD: np.fmod,
    Op.POW: _power,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.LESS_THAN: np.less,
    Op.EQUAL: np.equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
}

_INTEGER_FUNCTIONS: Mapping[Op, Callable[[Array, Array], Array]] = {
    Op.DIV: _divide,
    Op.MOD: _remainder,
    Op.SHIFT_LEFT: _shift_left,
    Op.SHIFT_RIGHT: _shift_right,
}

# In float32 these give the very bits that float64 and one rounding would, and sooner.
_CORRECTLY_ROUNDED = frozenset(
    {Op.ADD, Op.MUL, Op.DIV, Op.SQRT, Op.RECIP, Op.MAX, Op.MIN, Op.LESS_THAN, Op.EQUAL}
)
