"""Where importers tend to go wrong. Each runs through compiled code."""

import numpy as np
import pytest

import luminal as lm
from tests.sdk.importers.onnx.models import one_node, parse, run

INF, NAN = np.inf, np.nan


def compiled(operator, *inputs, **attributes):
    return run(*one_node(operator, *inputs, **attributes), compiled=True)[0]


def test_integer_division_rounds_toward_zero_and_mod_follows_its_attribute():
    model = parse(
        """(int32[n] a, int32[n] b) => (q, m, f) {
            q = Div(a, b) m = Mod(a, b) f = Mod <fmod = 1> (a, b)
        }"""
    )
    a, b = np.int32([-11, 11, -11, 110, 7, -(2**31)]), np.int32([4, -4, -4, 55, 0, -1])
    assert [y.tolist() for y in run(model, {"a": a, "b": b}, compiled=True)] == [
        [-2, -2, 2, 2, 0, -(2**31)],
        [1, -1, -3, 0, 0, 0],
        [-3, 3, -3, 0, 0, 0],
    ]


@pytest.mark.parametrize(("last", "expected"), [(0, 1), (1, 2)])
def test_argmax_breaks_ties_as_asked(last, expected):
    assert compiled("ArgMax", np.float32([2, 7, 7, 1]), select_last_index=last) == [expected]


def test_nan_is_the_greatest():
    x = np.float32([1, NAN, 3])
    assert np.isnan(compiled("ReduceMax", x))
    assert compiled("ArgMax", x) == [1]


@pytest.mark.parametrize(
    ("opset", "axis", "share"),
    [(11, {}, 1 / 6), (11, {"axis": 1}, 1 / 6), (13, {"axis": 1}, 1 / 2), (13, {}, 1 / 3)],
)
def test_softmax_merges_axes_before_opset_13(opset, axis, share):
    y = compiled("Softmax", np.zeros((1, 2, 3), np.float32), opset=opset, **axis)
    np.testing.assert_allclose(y, np.full((1, 2, 3), share), 1e-6)


def test_the_maximum_of_nothing_is_minus_infinity():
    y = compiled("ReduceMax", np.zeros((0, 3), np.float32), [0], keepdims=0)
    assert y.tolist() == [-INF] * 3


def test_gather_counts_from_the_back_and_fails_outside():
    model = parse("(int64[1] i) => (y) { y = Gather(w, i) }", w=np.int64([10, 20, 30]))
    call = lm.compile(lm.from_onnx(model), budget=0)
    assert call({"i": [-1]})["y"] == [30]
    for index in (3, -4):
        with pytest.raises(lm.InputError, match="out of range"):
            call({"i": [index]})


@pytest.mark.parametrize("index", [3, -4])
def test_a_fixed_index_outside_is_refused(index):
    with pytest.raises(lm.UnsupportedError, match="Gather"):
        lm.from_onnx(one_node("Gather", np.int64([10, 20, 30]), index)[0])


def test_layer_normalisation_keeps_a_small_variance_around_a_large_mean():
    y = compiled("LayerNormalization", np.float32([10000, 10001, 10002, 10003]), np.ones(4, "f"))
    np.testing.assert_allclose(y, [-1.341635, -0.447212, 0.447212, 1.341635], 1e-5)


def test_rms_normalisation_of_float16_does_not_overflow():
    y = compiled("RMSNormalization", np.float16([300, 400]), np.float16([1, 1]), opset=23)
    np.testing.assert_allclose(y, [0.8486, 1.1318], 1e-3)


@pytest.mark.parametrize("operator", ["Softplus", "Gelu", "Mish"])
def test_activations_do_not_overflow(operator):
    np.testing.assert_allclose(compiled(operator, np.float32([-100, 100])), [0, 100], atol=1e-37)


def test_the_log_of_a_sum_of_exponentials_is_right_with_or_without_a_term_of_one():
    model = parse(
        "(float[3,2] x) => (y) { e = Exp(x) s = ReduceSum(e, w) y = Log(s) }", w=np.int64([1])
    )
    x = np.float32([[0, -30], [-40, -41], [0, 0]])
    expected = np.logaddexp(*x.astype(np.float64).T)
    np.testing.assert_allclose(run(model, {"x": x}, compiled=True)[0].ravel(), expected, 1e-5)
