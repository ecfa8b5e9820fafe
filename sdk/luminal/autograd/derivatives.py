"""The derivative of each primitive.

A rule takes the gradient `g` of a result `y`, then `y`, then its sources. It gives the gradients
of the sources in order. Those that it leaves out, or gives as None, are zero.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from luminal.autograd import movement, reductions
from luminal.ir.marks import Mark, mark_of
from luminal.ir.ops import Op
from luminal.tensor.arithmetic import where
from luminal.tensor.tensor import Tensor

Gradients: TypeAlias = Sequence[Tensor | None]
Rule: TypeAlias = Callable[..., Gradients]

_LN2 = math.log(2)


def derivatives(y: Tensor, g: Tensor) -> Gradients:
    if mark := mark_of(y.node):
        y = y.wrap(y.node.sources[0])
        return _TIES[mark, y.node.op](g, y, *map(y.wrap, y.node.sources))
    return RULES[y.node.op](g, y, *map(y.wrap, y.node.sources))


def _steep(rule: Rule) -> Rule:
    """A rule whose slope may be infinite, or NaN. A gradient of zero stays zero through it.

    Otherwise the branch that a `where` did not take would spoil the one that it did.
    """

    def guarded(g: Tensor, *values: Tensor) -> Gradients:
        found = rule(g, *values)
        return [x if x is None else where((g == 0) & x.isnan(), 0, x) for x in found]

    return guarded


def _power(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Gradients:
    return [
        where(exponent == 0, 0, g * exponent * base ** (exponent - 1)),
        where((base == 0) & (exponent >= 0), 0, g * y * base.log()),
    ]


def _shared(g: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    """Between the operands of a maximum. If they are equal, each gets half."""
    share = where(low == high, g * 0.5, g)
    return [where(low < high, 0, share), where(high < low, 0, share)]


def _either(g: Tensor, first: Tensor) -> list[Tensor]:
    return [where(first, g, 0), where(first, 0, g)]


RULES: Mapping[Op, Rule] = {
    Op.RESHAPE: lambda g, y, x: [g.reshape(x.shape)],
    Op.PERMUTE: lambda g, y, x: [g.movedim(range(x.ndim), y.node.arg)],
    Op.EXPAND: movement.expand,
    Op.SLICE: movement.sliced,
    Op.PAD: movement.pad,
    Op.WINDOW: movement.window,
    Op.LOG2: _steep(lambda g, y, x: [g / (x * _LN2)]),
    Op.EXP2: _steep(lambda g, y, x: [g * y * _LN2]),
    Op.LOG: _steep(lambda g, y, x: [g / x]),
    Op.EXP: _steep(lambda g, y, x: [g * y]),
    Op.LOG1P: _steep(lambda g, y, x: [g / (x + 1)]),
    Op.EXPM1: _steep(lambda g, y, x: [g * x.exp()]),
    Op.SIN: lambda g, y, x: [g * x.cos()],
    Op.COS: lambda g, y, x: [-g * x.sin()],
    Op.ATAN: _steep(lambda g, y, x: [g / (1 + x * x)]),
    Op.TANH: lambda g, y, x: [g * (1 - y * y)],
    Op.ERF: lambda g, y, x: [g * (-(x * x)).exp() * (2 / math.sqrt(math.pi))],
    Op.SQRT: _steep(lambda g, y, x: [g / (y * 2)]),
    Op.RECIP: _steep(lambda g, y, x: [-g * y * y]),
    Op.FLOOR: lambda g, y, x: [],
    Op.ROUND: lambda g, y, x: [],
    Op.ADD: lambda g, y, a, b: [g, g],
    Op.MUL: lambda g, y, a, b: [g * b, g * a],
    Op.DIV: _steep(lambda g, y, a, b: [g / b, -g * y / b]),
    Op.MOD: _steep(lambda g, y, a, b: [g, -g * ((a - y) / b).round()]),
    Op.POW: _steep(_power),
    Op.MAX: lambda g, y, a, b: _shared(g, a, b),
    Op.MIN: lambda g, y, a, b: _shared(g, b, a),
    Op.CAST: lambda g, y, x: [g.to(x.dtype)],
    Op.SELECT: lambda g, y, test, a, b: [None, *_either(g, test)],
    Op.CONTIGUOUS: lambda g, y, x: [g],
    Op.SUM_REDUCE: reductions.total,
    Op.MAX_REDUCE: reductions.greatest,
    Op.PRODUCT_REDUCE: reductions.product,
    Op.GATHER: movement.gather,
    Op.SCATTER: reductions.scatter,
}
"""Scans are in `loops`. The other primitives have no sources, or give no floats."""

_TIES: Mapping[tuple[Mark, Op], Rule] = {
    (Mark.FIRST, Op.MAX): lambda g, y, a, b: _either(g, a >= b),
    (Mark.FIRST, Op.MIN): lambda g, y, a, b: _either(g, a <= b),
    (Mark.LAST, Op.MAX): lambda g, y, a, b: _either(g, a > b),
    (Mark.LAST, Op.MIN): lambda g, y, a, b: _either(g, a < b),
    (Mark.FIRST, Op.MAX_REDUCE): reductions.first_greatest,
}
