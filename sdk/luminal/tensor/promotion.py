"""Which dtype an operation computes in, by PyTorch's rules."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias

import numpy as np

from luminal.errors import DTypeError
from luminal.ir.dims import Expr
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from luminal.tensor.tensor import Tensor

P = ParamSpec("P")

DTypeLike: TypeAlias = "DType | str | type | np.dtype[Any]"
Number: TypeAlias = "bool | int | float | Expr"
Operand: TypeAlias = "Tensor | Number | Array"

_CATEGORY = {"bool": 0, "uint": 1, "int": 1, "float": 2}


def is_tensor(value: object) -> TypeIs[Tensor]:
    """`isinstance(value, Tensor)`, for the modules that `Tensor` is made from."""
    return isinstance(getattr(value, "node", None), Node)


def as_array(data: object, dtype: DTypeLike | None = None) -> Array:
    """`data` as an array that nobody can change. Python's floats become float32."""
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DTypeError(f"A {type(data).__name__} is not an array of numbers: {error}") from None
    found = DType.of(array.dtype)
    if found is DType.FLOAT64 and not hasattr(data, "dtype"):
        found = DType.FLOAT32
    wanted = found if dtype is None else DType.of(dtype)
    array = array.astype(wanted.numpy, copy=array.flags.writeable)
    array.flags.writeable = False
    return array


def promote_types(a: DType, b: DType) -> DType:
    if _CATEGORY[a.kind] != _CATEGORY[b.kind]:
        return max(a, b, key=lambda dtype: _CATEGORY[dtype.kind])
    if a.is_float and a is not b:
        return max(a, b, DType.FLOAT32, key=lambda dtype: dtype.itemsize)
    common = DType.of(np.promote_types(a.numpy, b.numpy))
    if common.is_float and not a.is_float:
        raise DTypeError(f"No integer dtype holds both {a} and {b}; cast one with to().")
    return common


def result_type(*operands: Operand) -> DType:
    """Tensors with axes decide; those without, and then numbers, count only if of a higher kind."""
    tiers: dict[int, list[DType]] = {}
    for operand in operands:
        tier, dtype = _standing(operand)
        tiers.setdefault(tier, []).append(dtype)
    candidates = (reduce(promote_types, tiers[tier]) for tier in sorted(tiers))
    return max(candidates, key=lambda dtype: _CATEGORY[dtype.kind])


def float_type(dtype: DType) -> DType:
    """What a function of real numbers returns for `dtype`."""
    return dtype if dtype.is_float else DType.FLOAT32


def widened(
    function: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Run a function of real numbers in at least float32, and round once at the end."""

    @wraps(function)
    def rounded_once(x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        dtype = float_type(x.dtype)
        return function(x.to(dtype.wide), *args, **kwargs).to(dtype)

    return rounded_once


def _standing(operand: Operand | np.generic) -> tuple[int, DType]:
    if isinstance(operand, np.ndarray) or is_tensor(operand):
        return 0 if operand.ndim else 1, DType.of(operand.dtype)
    match operand.item() if isinstance(operand, np.generic) else operand:
        case bool():
            return 2, DType.BOOL
        case int() | Expr():
            return 2, DType.INT64
        case float():
            return 2, DType.FLOAT32
    raise DTypeError(f"Expected a tensor, an array or a number, not a {type(operand).__name__}.")
