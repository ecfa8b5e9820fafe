"""Operators on single elements: arithmetic, comparisons, bits and casts."""

import math
from collections.abc import Callable
from functools import reduce

from luminal.errors import UnsupportedError
from luminal.importers.onnx.files import dtype_of
from luminal.importers.onnx.folding import fixed
from luminal.importers.onnx.matching import aligned, common_shape
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.ir.dtypes import DType
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import where
from luminal.tensor.tensor import Tensor

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": Tensor.abs,
    "Acos": Tensor.acos,
    "Acosh": Tensor.acosh,
    "Asin": Tensor.asin,
    "Asinh": Tensor.asinh,
    "Atan": Tensor.atan,
    "Atanh": Tensor.atanh,
    "BitwiseNot": Tensor.bitwise_not,
    "Ceil": Tensor.ceil,
    "Cos": Tensor.cos,
    "Cosh": Tensor.cosh,
    "Erf": lambda x: x.erf().to(x.dtype),
    "Exp": Tensor.exp,
    "Expm1": Tensor.expm1,
    "Floor": Tensor.floor,
    "IsNaN": Tensor.isnan,
    "Log1p": Tensor.log1p,
    "Neg": Tensor.neg,
    "Not": Tensor.logical_not,
    "Reciprocal": Tensor.reciprocal,
    "Round": Tensor.round,
    "Sign": lambda x: where(x.isnan(), x, x.sign()) if x.dtype.is_float else x.sign(),
    "Sin": Tensor.sin,
    "Sinh": Tensor.sinh,
    "Sqrt": Tensor.sqrt,
    "Tan": Tensor.tan,
    "Tanh": Tensor.tanh,
}

_PAIRWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": Tensor.add,
    "And": Tensor.logical_and,
    "BitwiseAnd": Tensor.bitwise_and,
    "BitwiseOr": Tensor.bitwise_or,
    "BitwiseXor": Tensor.bitwise_xor,
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.dtype.is_float else "trunc"),
    "Equal": Tensor.eq,
    "Greater": Tensor.gt,
    "GreaterOrEqual": Tensor.ge,
    "Less": Tensor.lt,
    "LessOrEqual": Tensor.le,
    "Max": Tensor.maximum,
    "Min": Tensor.minimum,
    "Mul": Tensor.mul,
    "Or": Tensor.logical_or,
    "Sub": Tensor.sub,
    "Sum": Tensor.add,
    "Xor": Tensor.logical_xor,
}


def _broadcasting(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: reduce(combine, aligned(*operands))


for _name, _function in _UNARY.items():
    lowers(_name)(_function)
for _name, _combine in _PAIRWISE.items():
    lowers(_name)(_broadcasting(_combine))


@lowers("Log")
def log(x: Tensor) -> Tensor:
    """The sum under a log-softmax is 1 and a little, and adding those first loses the little."""
    total = x.node.sources[0] if x.node.op is Op.RESHAPE else x.node
    if total.op is not Op.SUM_REDUCE or total.sources[0].op is not Op.EXP:
        return x.log()
    terms = x.wrap(total.sources[0])
    whole = x.wrap(terms.node.sources[0]) == 0
    ones, rest = whole.sum(total.arg), where(whole, 0, terms).sum(total.arg)
    return where(ones > 0, (rest + (ones - 1)).log1p(), rest.log()).reshape(x.shape)


@lowers("Mean")
def mean(*operands: Tensor) -> Tensor:
    dtype = operands[0].dtype
    total = reduce(Tensor.add, (x.to(dtype.wide) for x in aligned(*operands)))
    return (total / len(operands)).to(dtype)


@lowers("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    a, b = aligned(a, b)
    if fmod or not a.dtype.is_float:
        return a.fmod(b) if fmod else a % b
    return where(a % b == 0, where(b < 0, a.new_full((), -0.0), 0), a % b)


@lowers("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The result has the dtype of the base, whatever that of the exponent is."""
    base, exponent = aligned(base, exponent)
    value = fixed(exponent) if exponent.numel() == 1 else None
    if value is not None and (base.dtype.is_float or (exponent.dtype.is_integer and value >= 0)):
        number = float(value.item()) if base.dtype.is_float else value.item()
        return (base**number).expand(common_shape(base.shape, exponent.shape))
    if base.dtype is exponent.dtype:
        return base**exponent
    common = DType.FLOAT64 if base.dtype.is_float or exponent.dtype.is_float else DType.INT64
    return (base.to(common) ** exponent.to(common)).to(base.dtype)


@lowers("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": Tensor.bitwise_left_shift, "RIGHT": Tensor.bitwise_right_shift}
    return choose("direction", direction, shifts)(*aligned(x, count))


@lowers("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)


@lowers("Where")
def select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    return where(*aligned(condition, if_true, if_false))


@lowers("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return x.clamp(min, max)


@lowers("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only floats of 8 bits."""
    return x.to(dtype_of(to))


@lowers("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(like.dtype)


@lowers("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if dtype is not x.dtype and (
        dtype.is_float or x.dtype.is_float or dtype.itemsize != x.dtype.itemsize
    ):
        raise UnsupportedError(f"The bits of {x.dtype} cannot be read as {dtype}.")
    return x.to(dtype)
