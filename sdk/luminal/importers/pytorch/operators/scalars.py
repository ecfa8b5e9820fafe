"""Python's own operators, on numbers that are no sizes: those are scalar tensors here."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from luminal.errors import UnsupportedError
from luminal.ir.dtypes import DType
from luminal.tensor import arithmetic, logic
from luminal.tensor.tensor import Tensor


def _item(results: Sequence[Any], index: int) -> Any:
    if index >= len(results):
        raise UnsupportedError(
            "It reads a result that only the backward pass needs; run under torch.no_grad()."
        )
    return results[index]


def _quotient(a: Tensor | float, b: Tensor | float) -> Tensor:
    return arithmetic.div(*arithmetic.promoted(DType.FLOAT64, a, b))


SCALARS: dict[Any, Callable[..., Any]] = {
    operator.getitem: _item,
    operator.add: arithmetic.add,
    operator.sub: arithmetic.sub,
    operator.mul: arithmetic.mul,
    operator.truediv: _quotient,
    operator.floordiv: arithmetic.floor_divide,
    operator.mod: arithmetic.remainder,
    operator.pow: arithmetic.power,
    operator.neg: arithmetic.neg,
    operator.abs: Tensor.abs,
    operator.and_: logic.bitwise_and,
    operator.or_: logic.bitwise_or,
    **{
        getattr(operator, name): getattr(logic, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    math.floor: lambda x: x.floor().long(),
    math.ceil: lambda x: x.ceil().long(),
    math.trunc: Tensor.long,
    torch.sym_int: Tensor.long,
    torch.sym_float: Tensor.double,
    torch.sym_not: logic.logical_not,
    torch.sym_min: arithmetic.minimum,
    torch.sym_max: arithmetic.maximum,
    torch.sym_ite: arithmetic.where,
    torch._sym_sqrt: lambda x: x.double().sqrt(),  # type: ignore[attr-defined]
}
