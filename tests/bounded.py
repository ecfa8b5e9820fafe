"""Graph values that know how far two correct implementations of them can drift apart."""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from luminal.ir import dims
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Node
from luminal.ir.ops import ELEMENTWISE, Op

# Both absolute and relative. Integers and bools must be equal.
TOLERANCES = {DType.FLOAT64: 1e-12, DType.FLOAT32: 5e-5, DType.FLOAT16: 1e-2, DType.BFLOAT16: 6e-2}


def assert_close(actual, expected):
    """Compare two arrays, or two dicts of outputs. NaNs and infinities must be in equal places."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected), f"outputs {list(actual)}, not {list(expected)}"
        for name in expected:
            _assert_array_close(actual[name], expected[name], f"output {name!r}")
    else:
        _assert_array_close(actual, expected, "array")


def _assert_array_close(actual, expected, label):
    found, wanted = ((x.dtype, x.shape) for x in (actual, expected))
    assert found == wanted, f"{label} is {found}, not {wanted}"
    if tolerance := TOLERANCES.get(DType.of(expected.dtype)):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)


@dataclass(frozen=True)
class Value:
    """For floats, `abs(value) <= bound`, and implementations differ by at most `error`.

    A non-zero `grid` is a power of two that divides every element. Sums and products on a grid
    are exact, in any order, for as long as they fit the dtype's digits.
    """

    node: Node
    bound: float = 0.0
    error: float = 0.0
    grid: float = 0.0

    @property
    def shape(self):
        return self.node.shape

    @property
    def dtype(self):
        return self.node.dtype

    @property
    def comparable(self):
        if not self.dtype.is_float:
            return True
        return self.error <= TOLERANCES[self.dtype] and self.bound < self.dtype.finite_range[1] / 2

    def moved(self, primitive, *args, **options):
        return replace(self, node=primitive(self.node, *args, **options))


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype.numpy).eps)


def largest(size):
    return max(dims.bounds(size)[1], 1)


def rounded(node, bound, error, grid=0.0, ulps=1):
    """The result of arithmetic that is off by `error` before its own rounding."""
    if not node.dtype.is_float:
        return Value(node)
    if error == 0 and grid >= 2**-14 and bound <= grid / epsilon(node.dtype):
        return Value(node, bound, 0.0, grid)
    if node.dtype.itemsize == 2:
        ulps = 1  # The work is done in 32 bits, so only the last rounding shows.
    return Value(node, bound, error + ulps * epsilon(node.dtype) * max(bound, 2**-14))


def chosen(node, *options):
    """A value each of whose elements comes from one of `options`."""
    if not node.dtype.is_float:
        return Value(node)
    bound, error = max(x.bound for x in options), max(x.error for x in options)
    return Value(node, bound, error, min(x.grid for x in options))


def scalar(like, value):
    """`value` must be a whole number or a power of two."""
    return Value(p.full(like.shape, value, like.dtype), abs(value), 0.0, min(abs(value), 1) or 1)


def binary(op, a, b):
    """Any operation on integers. On floats: a sum, a product, an extreme or a comparison."""
    node = p.elementwise(op, a.node, b.node)
    if not a.dtype.is_float or ELEMENTWISE[op].compares:
        assert a.error == b.error == 0
        return Value(node)
    if op is Op.ADD:
        return rounded(node, a.bound + b.bound, a.error + b.error, min(a.grid, b.grid))
    if op is Op.MUL:
        error = a.error * b.bound + b.error * a.bound
        return rounded(node, a.bound * b.bound, error, a.grid * b.grid)
    assert op in (Op.MAX, Op.MIN)
    return chosen(node, a, b)


def with_scalar(op, x, value):
    return binary(op, x, scalar(x, value))


def smooth(op, operands, bound, slope):
    """A function whose result is at most `bound`, and changes at most `slope` times as fast."""
    node = p.elementwise(op, *(x.node for x in operands))
    return rounded(node, bound, slope * sum(x.error for x in operands), ulps=8)


def shrunk(x, bound=1):
    """`x`, scaled by a power of two to within `bound`."""
    if not x.dtype.is_float or x.bound <= bound:
        return x
    return with_scalar(Op.MUL, x, 2.0 ** -math.ceil(math.log2(x.bound / bound)))


def summed(x, axes):
    node = p.reduce(Op.SUM_REDUCE, x.node, axes)
    if not x.dtype.is_float:
        return Value(node)
    count = math.prod(largest(x.shape[axis]) for axis in axes)
    return rounded(node, count * x.bound, count * x.error, x.grid, ulps=math.sqrt(count))


def cast(x, dtype):
    """Floats must be exact to become anything but floats."""
    node = p.cast(x.node, dtype)
    if not dtype.is_float:
        assert x.error == 0
        return Value(node)
    if not x.dtype.is_float:
        return Value(node, float(x.dtype.finite_range[1]) + x.dtype.is_integer, 0.0, 1.0)
    return rounded(node, x.bound, x.error) if x.error else replace(x, node=node)
