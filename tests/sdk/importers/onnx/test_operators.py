"""Combinations of attributes that the node suite lacks, on dynamic sizes, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from tests.sdk.importers.onnx.models import assert_as_runtime, normal, one_node

IMAGE = normal(2, 4, 7, 10)
PADDINGS = [{"auto_pad": kind} for kind in ("SAME_UPPER", "SAME_LOWER", "VALID")]
PADDINGS += [{"pads": [0, 1, 2, 1]}, {}]


def check(operator, *inputs, free=(0, 2, 3), **attributes):
    for axes in ((), free):
        assert_as_runtime(*one_node(operator, *inputs, free=axes, **attributes))


def combinations(**options):
    return [dict(zip(options, row, strict=True)) for row in itertools.product(*options.values())]


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
def test_convolutions(padding):
    for options in combinations(strides=[[1, 1], [2, 3]], group=[1, 2]):
        weight = normal(6, 4 // options["group"], 3, 4)
        check("Conv", IMAGE, weight, normal(6), **options, **padding)
        check("ConvTranspose", IMAGE, normal(4, 3, 3, 4), **options, **padding)


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
def test_pooling(padding):
    for options in combinations(kernel_shape=[[3, 4]], strides=[[1, 1], [3, 2]], ceil_mode=[0, 1]):
        for flag in (0, 1):
            check("MaxPool", IMAGE, outputs=2, storage_order=flag, **options, **padding)
            check("AveragePool", IMAGE, count_include_pad=flag, **options, **padding)
        check("LpPool", IMAGE, p=3, **options, **padding)


@pytest.mark.parametrize(
    "rule", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resizing(rule):
    modes = [{"mode": "linear"}, {"mode": "cubic"}, {"nearest_mode": "floor"}, {}]
    for mode in modes:
        options = {"coordinate_transformation_mode": rule, **mode}
        for scales in ([1, 1, 2, 3], [1, 1, 0.5, 1.5]):
            check("Resize", IMAGE, None, np.float32(scales), **options)
        check("Resize", IMAGE, None, None, [2, 4, 5, 17], free=(2, 3), **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_sampling_far_outside_the_image(mode):
    for options in combinations(
        padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1]
    ):
        grid = normal(2, 3, 5, 2) * (0.4 if mode == "cubic" else 2)
        check("GridSample", IMAGE, grid, mode=mode, free=(2, 3), **options)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_padding_and_cutting(mode):
    for pads in ([0, 0, 2, 1, 0, 0, 3, 0], [0, 0, -2, 1, 0, 0, 1, -3]):
        check("Pad", IMAGE, pads, np.float32(1.5), mode=mode)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1, "activations": ["Sigmoid", "Softsign", "Relu"]}),
    ],
)
def test_recurrent_layers_with_rows_of_different_lengths(operator, gates, options, direction):
    sides = 2 if direction == "bidirectional" else 1
    options = {key: v * sides if isinstance(v, list) else v for key, v in options.items()}
    weights = (
        normal(sides, gates * 5, 4),
        normal(sides, gates * 5, 5) / 2,
        normal(sides, gates * 10),
    )
    states = [normal(sides, 3, 5)]
    states += [normal(sides, 3, 5, seed=1), normal(sides, 15)] if operator == "LSTM" else []
    inputs = normal(6, 3, 4), *weights, np.int32([6, 2, 4]), *states
    outputs = 3 if operator == "LSTM" else 2
    check(
        operator, *inputs, outputs=outputs, hidden_size=5, direction=direction, free=[0], **options
    )


def test_one_compiled_lstm_takes_any_length_and_batch():
    weights = normal(1, 20, 4), normal(1, 20, 5) / 2, normal(1, 40)
    model, _ = one_node("LSTM", normal(2, 2, 4), *weights, outputs=3, hidden_size=5, free=(0, 1))
    calls = ({"x": normal(length, batch, 4)} for length, batch in [(1, 1), (7, 3), (300, 2)])
    assert_as_runtime(model, *calls, compiled=True)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Clip", [], {"opset": 10, "min": -0.5}),
        ("Pad", [], {"opset": 10, "pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 2.0}),
        ("Slice", [], {"opset": 9, "starts": [1], "ends": [-1], "axes": [2]}),
        ("TopK", [], {"opset": 9, "k": 2, "axis": 1, "outputs": 2}),
        ("Upsample", [np.float32([1, 1, 2, 2])], {"opset": 9, "mode": "linear"}),
        ("Resize", [np.float32([1, 1, 2, 1.5])], {"opset": 10}),
        ("Resize", [np.float32([]), np.float32([]), [2, 4, 9, 9]], {"opset": 11, "free": [2]}),
        ("Split", [], {"opset": 11, "split": [1, 3], "axis": 1, "outputs": 2}),
        ("Unsqueeze", [], {"opset": 11, "axes": [-1, 1]}),
        ("ReduceSum", [], {"opset": 11, "axes": [1, -1]}),
        ("LogSoftmax", [], {"opset": 11, "axis": 2}),
        ("Hardmax", [], {"opset": 11}),
        ("Dropout", [], {"opset": 11, "ratio": 0.3}),
        ("GroupNormalization", [normal(2), normal(2, seed=1)], {"opset": 18, "num_groups": 2}),
    ],
)
def test_older_opsets_keep_their_own_meaning(operator, inputs, attributes):
    check(operator, IMAGE, *inputs, **attributes)
