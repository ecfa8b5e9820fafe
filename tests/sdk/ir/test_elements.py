"""The interpreter's operations on single elements, against PyTorch and Python's own numbers."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import torch

from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.ops import ELEMENTWISE, Op
from tests.sdk.ir.building import compute, elementwise

FLOATS = [dtype for dtype in DType if dtype.is_float]
INTEGERS = [dtype for dtype in DType if dtype.is_integer]
SPECIAL = [0.0, -0.0, 0.5, -1.0, 1.0, 1.5, 2.5, -2.0, 3.0, math.inf, -math.inf, math.nan]
TORCH_NAMES = {"recip": "reciprocal", "mod": "fmod", "max": "maximum", "min": "minimum"}
TORCH_NAMES |= {"less_than": "lt", "equal": "eq"}


def toward_zero(a, b):
    return int(Fraction(a, b)) if b else 0


ON_INTEGERS = {
    Op.ADD: operator.add,
    Op.MUL: operator.mul,
    Op.DIV: toward_zero,
    Op.MOD: lambda a, b: a - b * toward_zero(a, b) if b else 0,
    Op.MAX: max,
    Op.MIN: min,
    Op.LESS_THAN: operator.lt,
    Op.EQUAL: operator.eq,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHIFT_LEFT: lambda a, b: a << (b if 0 <= b < 64 else 64),
    Op.SHIFT_RIGHT: lambda a, b: a >> (b if 0 <= b < 64 else 64),
}


def wrapped(value, dtype):
    raw = (value % 2**64).to_bytes(8, "little")[: dtype.itemsize]
    return int.from_bytes(raw, "little", signed=dtype.kind == "int")


@pytest.mark.parametrize("op", [op for op, row in ELEMENTWISE.items() if "float" in row.kinds])
def test_a_float_operation_is_the_float64_result_rounded_once(op):
    rng = np.random.default_rng(0)
    spread = rng.standard_normal((2, 500)) * 10.0 ** rng.integers(-4, 4, (2, 500))
    pairs = np.hstack([np.transpose(list(itertools.product(SPECIAL, SPECIAL))), spread])
    for dtype in FLOATS:
        operands = pairs[: ELEMENTWISE[op].arity].astype(dtype.numpy)
        exact = getattr(torch, TORCH_NAMES.get(op, op))(*torch.tensor(operands.astype(np.float64)))
        found = elementwise(op, *operands)
        with np.errstate(over="ignore"):
            expected = exact.numpy().astype(found.dtype).astype(np.float64)
        assert found.dtype == (bool if ELEMENTWISE[op].compares else dtype.numpy)
        np.testing.assert_allclose(found.astype(np.float64), expected, 1e-15, 1e-307, err_msg=dtype)


@pytest.mark.parametrize("op", [op for op, row in ELEMENTWISE.items() if "int" in row.kinds])
def test_integers_wrap_and_never_trap(op):
    for dtype in INTEGERS:
        low, high = dtype.finite_range
        values = {low, low + 1, -11, -4, -1, 0, 1, 4, 7, 8, 11, 31, 63, 64, high - 1, high}
        pairs = list(itertools.product([v for v in values if v >= low], repeat=2))
        expected = [wrapped(int(ON_INTEGERS[op](a, b)), dtype) for a, b in pairs]
        assert elementwise(op, *np.array(pairs, dtype.numpy).T).tolist() == expected, dtype


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_float_becomes_an_integer_toward_zero_and_saturating(dtype):
    low, high = dtype.finite_range
    x = np.float32([2.9, -2.9, math.nan, math.inf, -math.inf, 2.0**64, -(2.0**63)])
    found = compute(lambda node: p.cast(node, dtype), x)
    assert found.tolist() == [2, max(-2, low), 0, high, low, high, low]


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float64(1 + 2**-8 + 2**-40), 1 + 2**-7),
        (np.float64(1 + 2**-8), 1),
        (np.int64(2**60 + 2**52 + 1), 2**60 + 2**53),
    ],
)
def test_a_cast_to_bfloat16_rounds_once(x, expected):
    assert float(compute(lambda node: p.cast(node, DType.BFLOAT16), x)) == expected


def test_anything_but_zero_is_true():
    found = compute(lambda node: p.cast(node, DType.BOOL), np.float32([0, -0.0, 0.1, math.nan]))
    assert found.tolist() == [False, False, True, True]
