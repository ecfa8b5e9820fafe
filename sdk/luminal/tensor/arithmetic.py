"""Arithmetic on operands that are broadcast and promoted first."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from luminal.errors import DTypeError, GraphError
from luminal.ir import primitives as p
from luminal.ir.dims import Expr
from luminal.ir.dtypes import DType
from luminal.ir.marks import Mark, marked
from luminal.ir.node import Node
from luminal.ir.ops import Op
from luminal.tensor.promotion import Operand, float_type, is_tensor, result_type
from luminal.tensor.shapes import broadcast, broadcast_shapes

if TYPE_CHECKING:
    from luminal.tensor.tensor import Tensor


def anchor(*operands: object) -> Tensor:
    """One of the tensors among `operands`, which must all be of one graph."""
    tensors = [operand for operand in operands if is_tensor(operand)]
    if not tensors:
        raise GraphError("No operand is a tensor; make one with Graph.constant().")
    if any(tensor.graph is not tensors[0].graph for tensor in tensors):
        raise GraphError("These tensors belong to different graphs; build them on one Graph.")
    return tensors[0]


def as_tensor(operand: Operand, like: Tensor, dtype: DType) -> Tensor:
    """`operand` as a tensor of `dtype` in the graph of `like`."""
    if is_tensor(operand):
        return anchor(operand, like).to(dtype)
    if isinstance(operand, Expr):
        return like.wrap(p.reshape(p.iota(1, operand), ())).to(dtype)
    if isinstance(operand, bool | int | float | np.generic):
        return like.wrap(p.full((), operand, dtype))
    return like.graph.constant(operand).to(dtype)


def promoted(dtype: DType, *operands: Operand) -> list[Tensor]:
    like = anchor(*operands)
    return [as_tensor(operand, like, dtype) for operand in operands]


def apply(op: Op, *operands: Operand, dtype: DType | None = None) -> Tensor:
    """An elementwise primitive, computed in `dtype` or else in the operands' common one."""
    tensors = promoted(dtype or result_type(*operands), *operands)
    return tensors[0].wrap(p.elementwise(op, *_aligned(*tensors)))


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    dtype = result_type(if_true, if_false)
    branches = (as_tensor(branch, condition, dtype) for branch in (if_true, if_false))
    return condition.wrap(p.select(*_aligned(condition, *branches)))


def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, as_tensor(value, x, x.dtype), x)


def add(a: Operand, b: Operand, *, alpha: float = 1) -> Tensor:
    dtype = result_type(a, b)
    if alpha != 1:
        a, b = promoted(dtype.wide, a, b)
        return add(a, mul(b, alpha)).to(dtype)
    return _rounded(Op.OR if dtype is DType.BOOL else Op.ADD, a, b, dtype)


def sub(a: Operand, b: Operand, *, alpha: float = 1) -> Tensor:
    dtype = result_type(a, b)
    if dtype is DType.BOOL:
        raise DTypeError("Bools cannot be subtracted; use ^ or cast them with to().")
    a, b = promoted(_working_type(dtype, a, b), a, b)
    return add(a, neg(b), alpha=alpha).to(dtype)


def neg(x: Tensor) -> Tensor:
    if x.node.op is Op.FULL and x.dtype is not DType.BOOL:
        return x.wrap(p.full(x.shape, -x.node.arg, x.dtype))
    return apply(Op.MUL, x, -1, dtype=x.dtype)


def mul(a: Operand, b: Operand) -> Tensor:
    dtype = result_type(a, b)
    return _rounded(Op.AND if dtype is DType.BOOL else Op.MUL, a, b, dtype)


def div(
    a: Operand, b: Operand, *, rounding_mode: Literal["trunc", "floor"] | None = None
) -> Tensor:
    """An integer divided by zero is zero in both rounding modes."""
    dtype = result_type(a, b)
    match rounding_mode:
        case None:
            return _rounded(Op.DIV, a, b, float_type(dtype))
        case "trunc":
            return _rounded(Op.DIV, a, b, dtype).trunc()
        case "floor":
            return floor_divide(a, b)
    raise GraphError(f"rounding_mode is {rounding_mode!r}; use None, 'trunc' or 'floor'.")


def floor_divide(a: Operand, b: Operand) -> Tensor:
    dtype = result_type(a, b)
    a, b = promoted(dtype.wide, a, b)
    rest, plain = apply(Op.MOD, a, b), apply(Op.DIV, a, b)
    # Flooring a rounded quotient is off by one just below a whole number.
    quotient = where(b == 0, plain, ((a - rest) / b).round()) if dtype.is_float else plain
    return where(_opposes(rest, b), quotient - 1, quotient).to(dtype)


def fmod(a: Operand, b: Operand) -> Tensor:
    """The remainder with the sign of `a`."""
    return apply(Op.MOD, a, b)


def remainder(a: Operand, b: Operand) -> Tensor:
    """The remainder with the sign of `b`."""
    a, b = promoted(result_type(a, b), a, b)
    rest = fmod(a, b)
    return where(_opposes(rest, b), rest + b, rest)


def power(base: Operand, exponent: Operand) -> Tensor:
    dtype = result_type(base, exponent)
    x, n = promoted(dtype.wide, base, exponent)
    if not isinstance(exponent, int | float):
        return (apply(Op.POW, x, n) if dtype.is_float else _integer_power(x, n)).to(dtype)
    if exponent in (1, 2, 3, 4) or (exponent >= 0 and not dtype.is_float):
        return _whole_power(x, int(exponent)).to(dtype)
    if not dtype.is_float:
        raise DTypeError(f"{dtype} cannot be raised to {exponent}; cast it to a float dtype.")
    if exponent in (0.5, -0.5):
        return (x.sqrt() if exponent > 0 else x.rsqrt()).to(dtype)
    return apply(Op.POW, x, n).to(dtype)


def maximum(a: Operand, b: Operand) -> Tensor:
    return apply(Op.MAX, a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return apply(Op.MIN, a, b)


def extreme(op: Op, a: Operand, b: Operand, tie: Mark) -> Tensor:
    """The maximum or the minimum, with a mark of which it is if they are equal."""
    result = apply(op, a, b)
    return result.wrap(marked(result.node, tie))


def clamp_min(x: Tensor, min: Operand) -> Tensor:
    return extreme(Op.MAX, x, min, Mark.FIRST)


def clamp_max(x: Tensor, max: Operand) -> Tensor:
    return extreme(Op.MIN, x, max, Mark.FIRST)


def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    x = x if min is None else clamp_min(x, min)
    return x if max is None else clamp_max(x, max)


def fmax(a: Tensor, b: Tensor) -> Tensor:
    """The maximum, in which NaN loses."""
    return where(a.isnan() | (a < b), b, a)


def fmin(a: Tensor, b: Tensor) -> Tensor:
    """The minimum, in which NaN loses."""
    return where(a.isnan() | (b < a), b, a)


def lerp(start: Tensor, end: Operand, weight: Operand) -> Tensor:
    dtype = result_type(start, end, weight)
    start, end, weight = promoted(dtype.wide, start, end, weight)
    return (start + weight * (end - start)).to(dtype)


def _aligned(*tensors: Tensor) -> list[Node]:
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return [broadcast(tensor.node, shape) for tensor in tensors]


def _working_type(dtype: DType, *operands: Operand) -> DType:
    """`dtype`, widened if it would round an operand: float16 has no 0.1 and no 100000."""

    def survives(operand: Operand) -> bool:
        if isinstance(operand, int | float):
            return dtype.scalar(operand) == operand
        return getattr(operand, "dtype", None) == dtype

    return dtype if not dtype.is_float or all(map(survives, operands)) else dtype.wide


def _rounded(op: Op, a: Operand, b: Operand, dtype: DType) -> Tensor:
    return apply(op, a, b, dtype=_working_type(dtype, a, b)).to(dtype)


def _opposes(rest: Tensor, divisor: Tensor) -> Tensor:
    """Where a division that rounded toward zero rounded up."""
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return x if exponent else x.new_ones(x.shape)
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Square and multiply, which wraps as integers do. A float would lose the low digits."""
    result, square = base.new_ones(()), base
    for bit in range(8 * base.dtype.itemsize):
        result = where((exponent >> bit) & 1 == 1, result * square, result)
        square = square * square
    return where((exponent < 0) & (base.abs() != 1), 0, result)
