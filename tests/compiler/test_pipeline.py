"""Compiling as a user meets it: results, refusals, verification and the explanation."""

import re

import numpy as np
import pytest

import luminal as lm
from luminal.errors import CompileError, FormatError, InputError, UnsupportedError
from luminal.ir import interpreter
from luminal_compiler import Options, compile_program, explain
from luminal_compiler.cpu import values
from tests.bounded import assert_close
from tests.compiler import graphs


@pytest.fixture(scope="module")
def model():
    return lm.compile(graphs.feed_forward(), budget=3, threads=2)


@pytest.mark.parametrize("rows", [1, 2, 15, 17, 64])
def test_one_artifact_is_right_at_every_size(model, rows):
    inputs = {"x": graphs.normal(rows, 96)}
    assert_close(model(inputs), interpreter.run(graphs.feed_forward().bundle().main, inputs))


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [
        ({"x": graphs.normal(3, 95)}, r"\[3, 95\]"),
        ({"x": graphs.normal(65, 96)}, r"1\.\.64"),
        ({"x": np.zeros((3, 96))}, "float64.*float32"),
        ({"z": graphs.normal(3, 96)}, "Unknown input 'z'"),
        ({"x": [[1.0], [1.0, 2.0]]}, "not an array"),
        (graphs.normal(3, 96), "by name"),
    ],
)
def test_a_wrong_input_is_refused_with_its_fault(model, inputs, fault):
    with pytest.raises(InputError, match=fault):
        model(inputs)


def test_lists_take_the_inputs_dtype_unless_that_would_change_them():
    graph = lm.Graph()
    (graph.input("x", (2,), "uint8") + 1).retrieve("y")
    model = lm.compile(graph, budget=0)
    assert model({"x": [1, 254]})["y"].tolist() == [2, 255]
    with pytest.raises(InputError, match="uint8"):
        model({"x": [1, 256]})


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"device": "tpu"}, "'tpu'; use 'cpu'"),
        ({"precision": "low"}, "'exact' or 'fast'"),
        ({"budget": -1}, "give seconds"),
        ({"budget": float("nan")}, "give seconds"),
        ({"threads": 0}, "threads"),
    ],
)
def test_a_wrong_option_is_refused_with_the_fix(options, fault):
    with pytest.raises(UnsupportedError, match=fault):
        lm.compile(graphs.feed_forward(), **options)


def test_a_missing_c_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(CompileError, match=r"'no-such-compiler'.*Install GCC or Clang"):
        lm.compile(graphs.feed_forward(), budget=0)


def test_a_folder_with_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CompileError, match="not empty"):
        compile_program(graphs.feed_forward().bundle().main, tmp_path, Options(budget=0))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_wrong_code_never_becomes_an_artifact(tmp_path, monkeypatch):
    def mistaken(value, right=values._instruction):
        function, operands = right(value)
        return "erf" if function == "tanh" else function, operands

    monkeypatch.setattr(values, "_instruction", mistaken)
    graph = graphs.feed_forward()
    # An output that any rounding upsets must not excuse the other.
    (graph.inputs["x"].exp().sum(1) * 1e7).sin().retrieve("touchy")
    with pytest.raises(CompileError, match="differs from the reference"):
        compile_program(graph.bundle().main, tmp_path, Options(budget=0))
    assert not list(tmp_path.iterdir())


def test_a_graph_that_magnifies_rounding_still_compiles():
    graph = lm.Graph()
    (graph.input("x", (50, 300)).exp().sum(1) * 1e4).sin().retrieve("y")
    report = explain((model := lm.compile(graph, budget=0)).folder).report
    assert report.error > report.tolerance
    assert model({"x": np.zeros((50, 300), np.float32)})["y"][0] == pytest.approx(np.sin(3e6))


def test_long_float32_sums_keep_their_digits():
    graph = lm.Graph()
    x = graph.input("x", ("rows", 16))
    x.mean(0).retrieve("down")
    x.mean().retrieve("all")
    outputs = lm.compile(graph, budget=0)({"x": np.full((2_000_000, 16), 0.1, np.float32)})
    for mean in outputs.values():
        np.testing.assert_allclose(mean, 0.1, rtol=5e-5)


def test_no_text_of_a_graph_reaches_generated_code_and_the_page_escapes_it():
    graph, text = lm.Graph(), "<script>*/evil"
    x = graph.input(text, (text, 4))
    (x @ graph.constant(graphs.normal(4, 4), name=text)).retrieve(text + "2")
    model = lm.compile(graph, budget=0)
    assert not [path for path in model.folder.glob("source/*") if "evil" in path.read_text()]
    page = explain(model.folder).html(title=text)
    assert "&lt;script&gt;*/evil = " in page
    assert "<script" not in page


def test_the_explanation_covers_each_kernel_and_the_search(model):
    explanation = explain(model.folder)
    text, page = explanation.text(), explanation.html()
    kernels = explanation.json()["plans"][-1]["kernels"]
    assert sum(kernel["flops"] for kernel in kernels) == 2 * 2 * 2 * 64 * 96 * 200
    for shown in (text, page):
        assert re.search(
            r"dot 64×\d+ over \d+, (dot, )?tanh", shown
        )  # The search may fuse the two.
        assert "contraction, elementwise fusion, epilogue fusion" in shown
        assert "reference interpreter" in shown
        assert re.search(r"block 0 \d+×\d", shown)
        assert "Best time" in shown
    assert "fma_f32(" in page
    assert not re.search(r"https?:|src=|href=", page)


def test_a_folder_that_is_no_artifact_cannot_be_explained(tmp_path):
    with pytest.raises(FormatError, match="luminal compile"):
        explain(tmp_path)
