"""Comparisons, logic and operations on bits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import apply
from luminal.tensor.promotion import Operand, result_type

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor


def eq(a: Operand, b: Operand) -> Tensor:
    return apply(Op.EQUAL, a, b)


def ne(a: Operand, b: Operand) -> Tensor:
    return logical_not(eq(a, b))


def lt(a: Operand, b: Operand) -> Tensor:
    return apply(Op.LESS_THAN, a, b)


def gt(a: Operand, b: Operand) -> Tensor:
    return lt(b, a)


def le(a: Operand, b: Operand) -> Tensor:
    # NaN is not greater than anything, yet not less or equal either.
    return lt(a, b) | eq(a, b) if result_type(a, b).is_float else logical_not(lt(b, a))


def ge(a: Operand, b: Operand) -> Tensor:
    return le(b, a)


def isnan(x: Tensor) -> Tensor:
    return ne(x, x)


def isinf(x: Tensor) -> Tensor:
    return eq(x.abs(), math.inf)


def isfinite(x: Tensor) -> Tensor:
    return lt(x.abs(), math.inf)


def isclose(a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    gap = (a - b).abs()
    return eq(a, b) | (isfinite(gap) & le(gap, atol + rtol * b.abs()))


def logical_not(x: Tensor) -> Tensor:
    return logical_xor(x, True)


def logical_and(a: Operand, b: Operand) -> Tensor:
    return apply(Op.AND, a, b, dtype=DType.BOOL)


def logical_or(a: Operand, b: Operand) -> Tensor:
    return apply(Op.OR, a, b, dtype=DType.BOOL)


def logical_xor(a: Operand, b: Operand) -> Tensor:
    return apply(Op.XOR, a, b, dtype=DType.BOOL)


def bitwise_not(x: Tensor) -> Tensor:
    return apply(Op.XOR, x, -1, dtype=x.dtype)


def bitwise_and(a: Operand, b: Operand) -> Tensor:
    return apply(Op.AND, a, b)


def bitwise_or(a: Operand, b: Operand) -> Tensor:
    return apply(Op.OR, a, b)


def bitwise_xor(a: Operand, b: Operand) -> Tensor:
    return apply(Op.XOR, a, b)


def bitwise_left_shift(a: Operand, b: Operand) -> Tensor:
    return apply(Op.SHIFT_LEFT, a, b)


def bitwise_right_shift(a: Operand, b: Operand) -> Tensor:
    return apply(Op.SHIFT_RIGHT, a, b)
