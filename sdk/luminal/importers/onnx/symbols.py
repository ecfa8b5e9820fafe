"""Primitives on single elements, of which some depend on dynamic sizes.

Such an integer is a `Dim`, a bool is a `Dim` that is 0 or 1, and a float is a `Ratio`: exporters
write `int(height / 2)` with floats.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from luminal.ir import dims, elements
from luminal.ir.dims import Dim, Expr
from luminal.ir.dtypes import DType, Scalar
from luminal.ir.ops import Op

_FINEST = 1 << 10  # A product with a finer fraction, such as 0.7, depends on how floats round.
_LONGEST = 1000  # Characters. An expression can double with each node.
_HOLD_SIZES = (DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64)


class UnknownError(Exception):
    """No expression over the sizes gives this element."""


@dataclass(frozen=True)
class Ratio:
    top: Dim
    bottom: int = 1


Element: TypeAlias = Scalar | Expr | Ratio


def is_symbolic(element: Element) -> bool:
    return isinstance(element, Expr | Ratio)


def function(op: Op, given: DType, result: DType) -> Callable[..., Element]:
    """`op` on elements of the dtype `given`."""

    def apply(*operands: Element) -> Element:
        if op is Op.SELECT and not is_symbolic(operands[0]):
            return operands[1] if operands[0] else operands[2]
        if not any(map(is_symbolic, operands)):
            with np.errstate(all="ignore"):
                arrays = [np.array(operand, given.numpy) for operand in operands]
                number: Scalar = elements.apply(op, arrays, result).item()
            return number if result.is_float else int(number)
        if result not in (*_HOLD_SIZES, DType.BOOL):
            raise UnknownError
        ratios = list(map(_ratio, operands))
        if any(len(str(ratio.top)) > _LONGEST for ratio in ratios):
            raise UnknownError
        if op is Op.CAST:
            return _cast(ratios[0], result)
        if given.is_float:
            return _cast(_on_floats(op, ratios), result)
        return _on_integers(op, [ratio.top for ratio in ratios], given is DType.BOOL)

    return apply


def _on_integers(op: Op, operands: list[Dim], are_bools: bool) -> Dim:
    match op, operands:
        case Op.ADD, [a, b]:
            return a + b
        case Op.MUL, [a, b]:
            return a * b
        case Op.DIV, [a, b]:
            return _truncated(a, b)
        case Op.MOD, [a, b]:
            return a - _truncated(a, b) * b if dims.bounds(a)[0] < 0 else a % _magnitude(b)
        case Op.MAX, [a, b]:
            return dims.maximum(a, b)
        case Op.MIN, [a, b]:
            return dims.minimum(a, b)
        case Op.LESS_THAN, [a, b]:
            return _positive(b - a)
        case Op.EQUAL, [a, b]:
            return 1 - _positive(b - a) - _positive(a - b)
        case Op.SELECT, [condition, a, b]:
            return b + condition * (a - b)
        case Op.AND, [a, b] if are_bools:
            return dims.minimum(a, b) if dims.names(a) and dims.names(b) else a * b
        case Op.OR, [a, b] if are_bools:
            return 1 if 1 in (a, b) else a + b - a * b
        case Op.XOR, [a, b] if are_bools:
            return a + b - 2 * a * b
    raise UnknownError


def _on_floats(op: Op, operands: list[Ratio]) -> Ratio:
    match op, operands:
        case Op.MUL, [a, b]:
            return Ratio(a.top * b.top, a.bottom * b.bottom)
        case Op.DIV, [a, Ratio(int(top), bottom)] if top:
            return Ratio(a.top * bottom * (1 if top > 0 else -1), a.bottom * abs(top))
        case Op.DIV, [a, b] if (whole := dims.exact_quotient(a.top, b.top)) is not None:
            return Ratio(whole * b.bottom, a.bottom)
        case Op.FLOOR, [a]:
            return Ratio(a.top // a.bottom)
        case Op.ADD | Op.MAX | Op.MIN | Op.LESS_THAN | Op.EQUAL, [a, b]:
            scaled = _on_integers(op, [a.top * b.bottom, b.top * a.bottom], are_bools=False)
            return Ratio(scaled, 1 if op in (Op.LESS_THAN, Op.EQUAL) else a.bottom * b.bottom)
    raise UnknownError


def _ratio(element: Element) -> Ratio:
    if isinstance(element, Ratio | Expr):
        return element if isinstance(element, Ratio) else Ratio(element)
    if not math.isfinite(element) or element.as_integer_ratio()[1] > _FINEST:
        raise UnknownError
    return Ratio(*element.as_integer_ratio())


def _cast(value: Ratio, dtype: DType) -> Element:
    if dtype.is_float:
        return value.top / value.bottom if isinstance(value.top, int) else value
    if dtype is DType.BOOL:
        return _positive(value.top) + _positive(-value.top)
    return _truncated(value.top, value.bottom)


def _positive(value: Dim) -> Dim:
    if dims.at_most(1, value):
        return 1
    return dims.minimum(dims.maximum(value, 0), 1)


def _magnitude(value: Dim) -> Dim:
    if value == 0:
        raise UnknownError
    return dims.maximum(value, -value)


def _truncated(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded toward zero, where sizes round down."""
    if not dims.at_most(0, b):
        if not dims.at_most(b, 0):
            raise UnknownError
        return -_truncated(a, -b)
    if (exact := dims.exact_quotient(a, _magnitude(b))) is not None:
        return exact
    return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b
