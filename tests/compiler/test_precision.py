"""`precision="fast"`: narrow arithmetic, only within its stated error."""

import numpy as np
import pytest

import luminal as lm
from luminal import nn
from luminal.errors import InputError
from luminal.ir import interpreter
from luminal_compiler import explain
from luminal_compiler.lowering.partition import Reach
from luminal_compiler.precision.choice import choose_formats
from luminal_compiler.tiles import Words
from tests.compiler import graphs
from tests.compiler.building import NATIVE, WIDE, assert_matches_interpreter, build
from tests.onnx_models import onnx_model

DENSE = (Words.BF16, Words.INT16, Words.INT8)


def linear():
    graph = lm.Graph()
    x = graph.input("x", ("rows", 96))
    (x @ graphs.weight(graph, 50, 96).mT + graphs.weight(graph, 50)).retrieve("y")
    return graph.bundle().main, {"x": graphs.normal(13, 96)}


def convolution():
    graph = lm.Graph()
    x = nn.functional.conv2d(graph.input("x", ("rows", 3, 9, 9)), graphs.weight(graph, 32, 3, 1, 1))
    y = nn.functional.conv2d(x, graphs.weight(graph, 48, 32, 3, 3), padding=1, stride=2)
    y.permute(0, 2, 3, 1).retrieve("y")
    return graph.bundle().main, {"x": graphs.normal(2, 3, 9, 9)}


def narrowed(program, formats, inputs):
    return choose_formats(program, formats, [inputs], [interpreter.run(program, inputs)])


def relative(actual, expected):
    return np.linalg.norm(actual["y"] - expected["y"]) / np.linalg.norm(expected["y"])


@pytest.mark.parametrize("make", [linear, convolution])
@pytest.mark.parametrize(
    ("target", "words"), [(x, words) for x in (NATIVE, WIDE) for words in x.words if words in DENSE]
)
def test_a_narrow_contraction_runs_on_words_and_gives_its_graphs_results(
    make, target, words, tmp_path
):
    program, inputs = make()
    fast, formats = narrowed(program, [words], inputs)
    built = build(fast, tmp_path, 0, target=target)
    outputs = built.load().run(inputs).outputs
    assert formats == {words: 1}
    assert words in {
        step.reduce.words for k in built.plan.kernels for step in k.steps if step.reduce
    }
    assert relative(outputs, interpreter.run(fast, inputs)) < 2e-4
    assert 1e-5 < relative(outputs, interpreter.run(program, inputs)) < 0.02


def test_an_outlier_in_the_samples_keeps_a_contraction_out_of_int8():
    graph, data = lm.Graph(), graphs.normal(50, 96)
    data[:, 0] = 0
    (graph.input("x", (8, 96)) @ graph.constant(data).mT).retrieve("y")
    program, x = graph.bundle().main, graphs.normal(8, 96)
    assert narrowed(program, [Words.BF16, Words.INT8], {"x": x})[1] == {"int8": 1}
    x[:, 0] = 500
    assert narrowed(program, [Words.BF16, Words.INT8], {"x": x})[1] == {"bf16": 1}


def test_a_result_that_cancels_stays_exact():
    graph, data = lm.Graph(), graphs.normal(50, 96)
    x = graph.input("x", (8, 96))
    (
        x @ graph.constant(data).mT
        - x @ graph.constant(data + graphs.normal(50, 96, seed=1) / 9000).mT
    ).retrieve("y")
    program = graph.bundle().main
    assert narrowed(program, list(Words), {"x": graphs.normal(8, 96)}) == (program, {})


def test_the_largest_operands_cannot_overflow_the_sum():
    graph = lm.Graph()
    (graph.input("x", (1, 4096)) @ graph.constant(np.ones((4096, 16), np.float32))).retrieve("y")
    inputs = {"x": np.ones((1, 4096), np.float32)}
    fast, formats = narrowed(graph.bundle().main, [Words.INT16], inputs)
    assert formats == {"int16": 1}
    np.testing.assert_allclose(interpreter.run(fast, inputs)["y"], 4096, rtol=1e-5)


def test_the_report_gives_the_error_on_the_users_samples():
    graph, inputs = graphs.feed_forward(), {"x": graphs.normal(9, 96)}
    model = lm.compile(graph, budget=0, precision="fast", samples=[inputs])
    report = explain(model.folder).report.fast
    assert bool(report.formats) == bool(NATIVE.words)
    measured = relative(model(inputs), interpreter.run(graph.bundle().main, inputs))
    assert report.error == pytest.approx(measured, abs=1e-5)


def test_a_sample_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"sample does not fit.*\[9, 95\]"):
        lm.compile(graphs.feed_forward(), precision="fast", samples=[{"x": graphs.normal(9, 95)}])


def test_a_dot_on_words_reads_nothing_that_its_producer_skipped(tmp_path):
    graph = lm.Graph()
    x, lengths = graph.input("x", (200, 96), "int16"), graph.input("lengths", (200, 1), "int32")
    weight = graph.constant((graphs.normal(96, 32) * 50).astype(np.int16))
    (lm.where(graph.arange(96) < lengths, x + 1, 0).int() @ weight.int()).retrieve("y")
    program = graph.bundle().main
    built = build(program, tmp_path, 0, target=WIDE, reach=Reach.THROUGH_WEIGHTS)
    rows = np.ones((200, 96), np.int16)
    calls = [{"x": rows, "lengths": np.full((200, 1), n, np.int32)} for n in (96, 5)]
    assert built.plan.kernels[-1].bounds
    assert_matches_interpreter(built, program, calls)


def test_a_published_model_with_an_added_mask_compiles_fast():
    graph = lm.from_onnx(onnx_model("minilm"), sizes={"batch_size": 3, "sequence_length": 7})
    model = lm.compile(graph, budget=0, precision="fast")
    report = explain(model.folder).report.fast
    assert sum(report.formats.values()) == (36 if NATIVE.words else 0)
