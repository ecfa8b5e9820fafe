import itertools

import numpy as np
import pytest
import torch

import luminal as lm
from tests.sdk.running import DTYPES, FLOATS, INTEGERS, NUMBERS, draws, run, same

REAL = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan asin acos atan sinh
cosh tanh asinh acosh atanh erf erfc sigmoid logit"""
EXACT = """abs neg sign square floor ceil round trunc relu isnan isinf isfinite logical_not
nan_to_num signbit"""
EDGES = [0.0, -0.0, 1, -1, 0.5, -2.5, 1e-20, -1e-6, 89, -89, 1e30, -1e30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("method", f"{REAL} {EXACT}".split())
def test_functions_of_one_number_match_pytorch(method):
    for dtype, draw in zip([*FLOATS, "int32", "uint8"], draws(method, 6), strict=True):
        same(f"x.{method}()", x=draw.array(draw.shape(), dtype))


@pytest.mark.parametrize("method", f"{REAL} {EXACT} frac".split())
def test_functions_keep_their_digits_at_the_edges(method):
    x = np.array(EDGES, np.float32)
    graph = lm.Graph()
    getattr(graph.input("x", x.shape), method)().retrieve("y")
    exact = getattr(torch.tensor(x).double(), method)()
    expected = torch.tensor(x).nan_to_num() if method == "nan_to_num" else exact.float()
    np.testing.assert_allclose(run(graph, {"x": x})["y"], expected, rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize(
    ("expression", "dtypes"),
    [
        *[(f"a {op} b", DTYPES) for op in ["+", "*", "/", "==", "!=", "<", "<=", ">", ">="]],
        *[(f"a {op} b", [*INTEGERS, "bool"]) for op in ["&", "|", "^"]],
        *[(f"a.{f}(b)", DTYPES) for f in ["maximum", "minimum", "logical_and", "logical_xor"]],
        ("a - b", NUMBERS),
        ("a.add(b, alpha=3), a.sub(b, alpha=2)", NUMBERS),
        ("a.atan2(b), a.copysign(b), a.fmax(b), a.fmin(b), a.max(b), a.min(b)", NUMBERS),
        ("a.hypot(b), a.round(decimals=1), a.isclose(a + b * 1e-5)", ["float32"]),
        ("a.logaddexp(b)", FLOATS),
        ("a ** b", FLOATS),
        ("a << (b & 3), a >> (b & 3), ~a", INTEGERS),
        ("lib.where(a > 0, a, b), a.where(b > 0, b)", DTYPES),
        ("a.clamp(b, b + 1)", ["float32"]),
        ("a.lerp(b, 0.3), a.lerp(b, b)", ["float32"]),
    ],
)
def test_operands_broadcast_and_promote_as_in_pytorch(expression, dtypes):
    for draw in draws(expression, 12):
        shape = draw.shape()
        a, b = (draw.array(draw.broadcastable(shape), draw.pick(*dtypes)) for _ in "ab")
        same(expression, a=a, b=b)


@pytest.mark.parametrize(
    "expression",
    ["a // b", "a % b", "a.fmod(b)", "a.div(b, rounding_mode='trunc')", "a // 3", "-7 % b"],
)
def test_divisions_round_as_in_pytorch(expression):
    for dtype in ["float32", "float64", "int64", "int8"]:
        a, b = np.arange(-9, 10).astype(dtype), np.array([[-4], [-1], [1], [3]], dtype)
        same(expression, a=a, b=b)
    edges = np.array([1, -1, 0.1, -0.3, 0, np.inf, -np.inf, np.nan], np.float32)
    same(expression, a=edges, b=edges[:, None])


def test_functions_of_two_numbers_handle_zeros_and_infinities():
    edges = np.array(EDGES, np.float32)
    same(
        "a.atan2(b), a.logaddexp(b), a.hypot(b), a.fmax(b), a.isclose(b)", a=edges, b=edges[:, None]
    )


def test_erfc_keeps_its_digits_in_the_tail():
    x, graph = np.linspace(-4, 25, 300), lm.Graph()
    graph.constant(x).erfc().retrieve("y")
    np.testing.assert_allclose(run(graph)["y"], torch.tensor(x).erfc(), rtol=1e-10)


def test_every_pair_of_dtypes_promotes_as_in_pytorch():
    graph = lm.Graph()
    for a, b, shape_a, shape_b in itertools.product(DTYPES, DTYPES, [(), (2,)], [(), (2,)]):
        theirs = torch.ones(shape_a, dtype=getattr(torch, a))
        theirs = theirs + torch.ones(shape_b, dtype=getattr(torch, b))
        assert f"torch.{(graph.ones(shape_a, a) + graph.ones(shape_b, b)).dtype}" == str(
            theirs.dtype
        )


@pytest.mark.parametrize("dtype", NUMBERS)
def test_python_numbers_are_weak_operands(dtype):
    (draw,) = draws(dtype, 1)
    same(
        "x + 2, 2.5 * x, 3 - x, x - 0.1, x / 3, 2 / x, x * True, x > 0.5, x.clamp(1, 4), "
        "x.clamp(max=2.5), x.masked_fill(x > 1, 7), lib.where(x > 1, 1.5, 0), x ** 2, x ** 3",
        x=draw.array((3, 4), dtype),
    )


def test_a_number_that_float16_cannot_hold_is_not_rounded_first():
    same("x / 100000, x * 1e-3 * 1e5", x=np.array([300, -0.25], np.float16))


def test_powers_match_pytorch():
    x = np.array([-2, -0.5, 0, 0.5, 3], np.float32)
    same("[x ** n for n in (0, 1, 4, 7, 0.5, -0.5, -1, -2, 1.5)], 2 ** x", x=x)
    bases, exponents = (
        np.array([[-3], [-1], [0], [1], [2], [7]]),
        np.array([0, 1, 5, 39, 64, -1, -2]),
    )
    same("a ** b, a ** 21, a ** 0, 3 ** b.abs()", a=bases, b=exponents)


def test_arrays_and_dynamic_sizes_are_operands():
    graph = lm.Graph()
    x = graph.input("x", ("n",))
    (np.array([10], np.float32) * x / x.shape[0] + np.float64(1)).retrieve("y")
    y = run(graph, {"x": np.array([2, 4], np.float32)})["y"]
    assert (y.tolist(), y.dtype) == ([11, 21], np.float32)
