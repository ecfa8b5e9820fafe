"""Operators on single elements."""

from typing import Any

from luminal.importers.pytorch.operators.table import Table, methods
from luminal.nn import functional as F
from luminal.tensor import arithmetic
from luminal.tensor.arithmetic import where
from luminal.tensor.promotion import widened
from luminal.tensor.tensor import Tensor


@widened
def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return where(x > 0, x, (x * input_scale).expm1() * alpha) * scale


def _add(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    # Tracing leaves `+ 0` on positions, where it would hide a plain range from the compiler.
    if isinstance(a, Tensor) and a.dtype.is_integer and type(b) is int and b == 0:
        return a
    return arithmetic.add(a, b, alpha=alpha)


OPERATORS: Table = {
    **methods(
        """abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
        bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min copysign cos cosh
        div eq erf erfc exp exp2 expm1 floor floor_divide fmax fmin fmod frac ge gt hypot isinf
        isnan le lerp log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
        lt masked_fill maximum minimum mul ne neg pow reciprocal relu remainder round rsqrt sigmoid
        sign signbit sin sinh sqrt tan tanh trunc __lshift__ __rshift__"""
    ),
    "add": _add,
    "sub": lambda a, b, alpha=1: arithmetic.sub(a, b, alpha=alpha),
    "where.self": where,
    "elu": _elu,
    "gelu": F.gelu,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "hardtanh": F.hardtanh,
    "leaky_relu": F.leaky_relu,
    "mish": F.mish,
    "silu": F.silu,
    "softplus": F.softplus,
}
