"""What the architecture page says of reading and extending the core is so."""

import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import luminal as lm
from luminal.importers.onnx.operators import find_lowering, registry
from luminal.ir import interpreter
from luminal.ir.ops import Op
from luminal.ir.samples import sample_inputs
from luminal_compiler.rewriting.egraph import RULES
from tests.compiler.building import assert_matches_interpreter, build, plan

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def examples(monkeypatch):
    """What the page's Python defines. Its lowering is registered for one test only."""
    monkeypatch.setitem(registry._lowerings, "Shrink", [])
    names = {}
    for block in blocks("python"):
        exec(block, names)
    return names


def test_the_files_that_it_names_exist():
    named = set(re.findall(r"`([\w*.]+/[\w*./]*|\w+\.py)`", PAGE))
    packages = [*ROOT.glob("*/luminal*/")]
    folders = {ROOT, *packages, *(package.parent for package in packages)}
    assert len(named) > 50
    assert [name for name in named if not any(any(x.glob(name)) for x in folders)] == []


def test_its_rule_saves_a_product_and_keeps_the_results(tmp_path):
    def products(planned):
        parts = (part for kernel in planned.kernels for step in kernel.steps for part in step.parts)
        return sum(part.op is Op.MUL for part in parts)

    (rule,) = blocks("text")
    (tmp_path / "factoring.egg").write_text(rule)
    graph = lm.Graph()
    a, b, c = (graph.input(name, (5, 7)) for name in "abc")
    (a * c + c * b).retrieve("y")
    program, folder = graph.program(), tmp_path / "built"
    folder.mkdir()
    built = build(program, folder, 0, rules=(*RULES, str(tmp_path / "factoring")))
    assert (products(plan(program)), products(built.plan)) == (2, 1)
    assert_matches_interpreter(built, program, [sample_inputs(program, {})])


def test_its_method_is_numpys_and_has_a_gradient(examples, monkeypatch):
    monkeypatch.setattr(lm.Tensor, "sinc", examples["sinc"], raising=False)
    graph, data, step = lm.Graph(), np.linspace(-2, 2, 17), 1e-5
    x = graph.input("x", data.shape, "float64")
    lm.grad(x.sinc().retrieve("y").sum(), x).retrieve("slope")
    found = lm.compile(graph, budget=0)({"x": data})
    slope = (np.sinc(data + step) - np.sinc(data - step)) / (2 * step)
    np.testing.assert_allclose(found["y"], np.sinc(data), atol=1e-12)
    np.testing.assert_allclose(found["slope"], slope, atol=1e-8)


def test_its_lowering_is_chosen_and_equals_onnxs_reference(examples):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        shrunk (float[9] x) => (float[9] y) { y = Shrink <bias = 0.25, lambd = 1.0> (x) }"""
    )
    inputs = {"x": np.linspace(-2, 2, 9, dtype=np.float32)}
    assert find_lowering(onnx.defs.get_schema("Shrink")).function is examples["shrink"]
    found = interpreter.run(lm.from_onnx(model).program(), inputs)
    np.testing.assert_array_equal(found["y"], ReferenceEvaluator(model).run(None, inputs)[0])
