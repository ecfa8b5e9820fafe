"""Inputs on which tensor compilers tend to go wrong. The results are those of PyTorch 2.13."""

from math import inf, nan

import numpy as np
import pytest

import luminal as lm
from luminal.nn import functional as F
from tests.sdk.running import run

LOWEST = float(np.finfo(np.float32).min)
INT32_MIN = -(2**31)
ATTENTION = {"q": np.ones((2, 2), "float32"), "v": [[1.0, 2.0], [3.0, 4.0]]}
SIGNS = {"a": [-11, 11, -11], "b": [4, -4, -4]}
WRAPPING = {"a": np.int32([INT32_MIN]), "b": np.int32([-1])}
WITH_NAN = {"x": [1, nan, 3]}
SATURATING = {"x": [-100.0, 100.0]}
EMPTY = {"e": np.zeros((0, 3), "float32")}
HALF = {"x": np.ones(4096, "float16")}
BRAIN = {"x": np.ones(4096, lm.DType.BFLOAT16.numpy)}

ROWS = [
    ("sdpa(q, q, v, m)", ATTENTION | {"m": [[True, True], [False, False]]}, [[2, 3], [0, 0]]),
    ("sdpa(q, q, v, m)", ATTENTION | {"m": [[0, 0], [-inf, -inf]]}, [[2, 3], [0, 0]]),
    ("sdpa(q, q, v, m)", ATTENTION | {"m": [[0, 0], [LOWEST, LOWEST]]}, [[2, 3], [2, 3]]),
    ("x.softmax(0)", {"x": [-inf, -inf]}, [nan, nan]),
    ("x.softmax(0)", {"x": [-inf] * 1024 + [0, 1]}, [0] * 1024 + [0.2689414, 0.7310586]),
    ("x.softmax(1)", {"x": [[1000.0, 1001], [-1001, -1000]]}, [[0.2689414, 0.7310586]] * 2),
    ("lm.where(x > 0, x.log(), 0)", {"x": [-1.0, 0, 4]}, [0, 0, 1.386294]),
    ("x[i]", {"x": [inf, 2, nan], "i": [1, 1]}, [2, 2]),
    ("x + 2", {"x": 9007199254740993}, 9007199254740995),
    ("x.argmax()", {"x": [2**53, 2**53 + 1]}, 1),
    ("a % b", SIGNS, [1, -1, -3]),
    ("a.fmod(b)", SIGNS, [-3, 3, -3]),
    ("a // b", SIGNS, [-3, -3, 2]),
    ("a.div(b, rounding_mode='trunc')", SIGNS, [-2, -2, 2]),
    ("a / b", SIGNS, [-2.75, -2.75, 2.75]),
    ("lm.stack([a // b, a % b])", {"a": 110, "b": 55}, [2, 0]),
    # PyTorch raises here; zero is our documented value.
    ("lm.stack([a // b, a % b])", {"a": [7, -7], "b": 0}, [[0, 0], [0, 0]]),
    ("lm.cat([a // b, a % b])", WRAPPING, [INT32_MIN, 0]),
    ("a.div(b, rounding_mode='trunc')", WRAPPING, [INT32_MIN]),
    ("a / b", {"a": [1.0, -1, 0], "b": 0.0}, [inf, -inf, nan]),
    ("a ** b", {"a": [-2.0, -2, -2, 0, -2], "b": [2, 3, 0.5, 0, -1]}, [4, -8, nan, 1, -0.5]),
    ("x.max()", WITH_NAN, nan),
    ("x.argmax()", WITH_NAN, 1),
    ("x.relu()", WITH_NAN, [1, nan, 3]),
    ("x.maximum(2)", WITH_NAN, [2, nan, 3]),
    ("x.clamp(0, 2)", WITH_NAN, [1, nan, 2]),
    ("x.argmax()", {"x": [2.0, 7, 7, 1]}, 1),
    ("x.sigmoid()", SATURATING, [0, 1]),
    ("x.tanh()", SATURATING, [-1, 1]),
    ("F.softplus(x)", SATURATING, [0, 100]),
    ("F.gelu(x)", SATURATING, [0, 100]),
    ("F.gelu(x, 'tanh')", SATURATING, [0, 100]),
    ("F.silu(x)", SATURATING, [0, 100]),
    (
        "F.layer_norm(x, x.shape)",
        {"x": [10000.0, 10001, 10002, 10003]},
        [-1.341635, -0.447212, 0.447212, 1.341635],
    ),
    ("F.rms_norm(x, x.shape)", {"x": np.float16([300, 400])}, np.float16([0.8486, 1.1318])),
    ("lm.stack([x.sum(), x @ x])", HALF, [4096, 4096]),
    ("lm.stack([x.sum(), x @ x])", BRAIN, [4096, 4096]),
    ("x.mean()", {"x": np.full(1000, 100, "float16")}, 100),
    ("e.sum(0)", EMPTY, [0, 0, 0]),
    ("e.mean(0)", EMPTY, [nan, nan, nan]),
    ("z @ e", EMPTY | {"z": np.zeros((2, 0), "float32")}, np.zeros((2, 3))),
    ("e @ w", EMPTY | {"w": np.ones((3, 2), "float32")}, np.zeros((0, 2))),
    ("lm.cat([e, w])", EMPTY | {"w": np.ones((1, 3), "float32")}, [[1, 1, 1]]),
    ("x * 2", {"x": 3.0}, 6),
    ("x.softmax(0)", {"x": 3.0}, 1),
    ("x[i]", {"x": [1, 2, 3], "i": 1}, 2),
    ("x - x.mean(0)", {"x": [[10.0], [30.0]]}, [[-10], [10]]),
    ("x[i]", {"x": [10, 20, 30], "i": -1}, 30),
]


def as_input(data):
    array = np.asarray(data)
    return array.astype("float32") if array.dtype == "float64" else array


@pytest.fixture(scope="module", params=[False, True], ids=["interpreted", "compiled"])
def compiled(request):
    return request.param


def all_rows(fixed):
    """As the outputs of one graph, so that it is compiled once. Also gives its inputs."""
    graph, inputs = lm.Graph(), {}
    for row, (expression, operands, _) in enumerate(ROWS):
        names = {"lm": lm, "F": F, "sdpa": F.scaled_dot_product_attention}
        for name, data in operands.items():
            array = inputs[f"{name}{row}"] = as_input(data)
            shape = [n if n == 1 or fixed else f"n{n}" for n in array.shape]
            names[name] = graph.input(f"{name}{row}", shape, array.dtype)
        eval(expression, names).retrieve(str(row))
    return graph, inputs


def assert_row(results, row):
    actual, expected = results[str(row)], np.asarray(ROWS[row][2])
    assert actual.shape == expected.shape
    if actual.dtype.kind == "i":
        assert actual.tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(actual.astype("float64"), expected, rtol=2e-6, atol=1e-40)


@pytest.fixture(scope="module", params=["fixed", "dynamic"])
def results(request, compiled):
    return run(*all_rows(request.param == "fixed"), compiled=compiled)


@pytest.mark.parametrize("row", range(len(ROWS)), ids=[row[0] for row in ROWS])
def test_hard_inputs_give_pytorchs_results(results, row):
    assert_row(results, row)


@pytest.mark.parametrize(
    ("expression", "bad"),
    [("x[i]", [3, -4]), ("x.gather(0, i)", [-1, 3]), ("F.embedding(i, x[:, None])", [-1, 3])],
)
def test_an_index_out_of_range_fails_the_call(expression, bad, compiled):
    graph = lm.Graph()
    names = {"F": F, "x": graph.constant([10, 20, 30]), "i": graph.input("i", (1,), "int64")}
    eval(expression, names).flatten().retrieve("y")
    for index in bad:
        with pytest.raises(lm.InputError):
            run(graph, {"i": np.array([index])}, compiled=compiled)
    assert run(graph, {"i": np.array([2])}, compiled=compiled)["y"].tolist() == [30]


def test_the_maximum_of_nothing_is_refused():
    with pytest.raises(lm.ShapeError, match=r"empty axis of shape \[0, 3\]"):
        lm.Graph().input("e", (0, 3)).amax(0)
