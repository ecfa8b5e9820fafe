"""PyTorch's symbolic sizes, and its conditions on them, as dims.

A saved program keeps its conditions only as Python source. So sizes are printed as source too, and
one reader serves both. Nothing is executed.
"""

import ast
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch.utils._sympy.printers import PythonPrinter

from luminal.errors import UnsupportedError
from luminal.ir import dims
from luminal.ir.dims import Dim

# A product with a coarser fraction is exact in float64, so PyTorch rounds it as we do.
_FINEST = 1 << 16


class _Ratio(NamedTuple):
    top: Dim
    bottom: Dim = 1

    def minus(self, other: "_Ratio") -> "_Ratio":
        return _Ratio(self.top * other.bottom - other.top * self.bottom, self.bottom * other.bottom)

    def floor(self) -> Dim:
        return self.top // self.bottom

    def ceil(self) -> Dim:
        return dims.ceil_div(self.top, self.bottom)


def source_of(value: torch.SymInt | torch.SymBool | int) -> str:
    printer: Any = PythonPrinter
    return str(value if isinstance(value, int) else printer().doprint(value.node.expr))


def read_size(source: str, known: Mapping[str, Dim]) -> Dim:
    """`known` has the value of each symbol."""
    return _whole(ast.parse(source, mode="eval").body, known)


def read_condition(source: str, known: Mapping[str, Dim]) -> Dim:
    """A value that is negative exactly where the condition is false."""
    return _margin(ast.parse(source, mode="eval").body, known)


def _margin(node: ast.expr, known: Mapping[str, Dim]) -> Dim:
    match node:
        case ast.Constant(bool(holds)):
            return holds - 1
        case ast.UnaryOp(ast.Not(), operand):
            return -1 - _margin(operand, known)
        case ast.BoolOp(op, parts):
            combine = dims.minimum if isinstance(op, ast.And) else dims.maximum
            return reduce(combine, (_margin(part, known) for part in parts))
        case ast.Compare(left, [op], [right]):
            excess = _ratio(left, known).minus(_ratio(right, known)).top
            match op:
                case ast.Eq():
                    return dims.minimum(excess, -excess)
                case ast.NotEq():
                    return dims.maximum(excess, -excess) - 1
                case ast.GtE() | ast.Gt():
                    return excess - isinstance(op, ast.Gt)
                case ast.LtE() | ast.Lt():
                    return -excess - isinstance(op, ast.Lt)
    raise _unreadable(node)


def _whole(node: ast.expr, known: Mapping[str, Dim]) -> Dim:
    top, bottom = _ratio(node, known)
    if bottom != 1:
        raise _unreadable(node)
    return top


def _ratio(node: ast.expr, known: Mapping[str, Dim]) -> _Ratio:
    match node:
        case ast.Name(symbol) if symbol in known:
            return _Ratio(known[symbol])
        case ast.Constant(int(number) | float(number)) if (number * _FINEST) % 1 == 0:
            return _Ratio(*number.as_integer_ratio())
        case ast.UnaryOp(ast.USub(), operand):
            return _Ratio(0).minus(_ratio(operand, known))
        case ast.BinOp(left, ast.Mod(), right):
            return _Ratio(_whole(left, known) % _whole(right, known))
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if 0 <= power <= 16:
            return _Ratio(*(dims.product([part] * power) for part in _ratio(base, known)))
        case ast.BinOp(left, op, right):
            if (result := _arithmetic(op, _ratio(left, known), _ratio(right, known))) is not None:
                return result
        case ast.Call(ast.Name("min" | "max" as name), operands):
            return _Ratio(reduce(dims.CALLS[name], (_whole(x, known) for x in operands)))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [operand]):
            if (result := _function(name, _ratio(operand, known))) is not None:
                return result
    raise _unreadable(node)


def _arithmetic(op: ast.operator, a: _Ratio, b: _Ratio) -> _Ratio | None:
    match op:
        case ast.Add():
            return a.minus(_Ratio(-b.top, b.bottom))
        case ast.Sub():
            return a.minus(b)
        case ast.Mult():
            return _Ratio(a.top * b.top, a.bottom * b.bottom)
        case ast.Div() | ast.FloorDiv():
            sign = -1 if dims.at_most(b.top, -1) else 1
            quotient = _Ratio(sign * a.top * b.bottom, sign * a.bottom * b.top)
            return quotient if isinstance(op, ast.Div) else _Ratio(quotient.floor())
    return None


def _function(name: str, x: _Ratio) -> _Ratio | None:
    match name:
        case "sym_float" | "float":
            return x
        case "abs":
            return _Ratio(dims.maximum(x.top, -x.top), x.bottom)
        case "floor":
            return _Ratio(x.floor())
        case "ceil":
            return _Ratio(x.ceil())
        case "trunc":
            return _Ratio(dims.maximum(x.floor(), 0) + dims.minimum(x.ceil(), 0))
    return None


def _unreadable(node: ast.expr) -> UnsupportedError:
    return UnsupportedError(
        f"{ast.unparse(node)} is not integer arithmetic on the inputs' sizes; make those fixed."
    )
