"""Compiling for a GPU as a user meets it: with none at hand, in narrow formats, and in vain."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import luminal as lm
from luminal.cli import app
from luminal.errors import CompileError, UnsupportedError
from luminal.ir import caches, interpreter
from luminal.ir.samples import sample_inputs, trial_step
from luminal_compiler import Options, compile_program, explain
from luminal_compiler.child import CHILD
from luminal_compiler.cuda import toolchain
from luminal_compiler.lowering.machine import gpu_machine
from luminal_compiler.precision.choice import choose_formats
from luminal_executors import Artifact, BadInputError, VerificationError
from luminal_executors.cuda.device import CudaDevice
from tests import decoders
from tests.bounded import assert_close
from tests.compiler import graphs
from tests.compiler.building import assert_matches_interpreter
from tests.cuda.building import build
from tests.cuda.emulator.driver import EmulatedDriver
from tests.cuda.emulator.standing_in import emulating


def layer():
    graph = lm.Graph()
    x = graph.input("x", (lm.dim("rows", 1, 40), 64))
    (x @ graphs.weight(graph, 48, 64).mT).tanh().retrieve("y")
    return graph


def load(artifact):
    return CudaDevice(EmulatedDriver(artifact.manifest["device"])).load(artifact)


@pytest.fixture(scope="module", autouse=True)
def no_real_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        CHILD.stop()
        yield
    CHILD.stop()


@pytest.fixture(scope="module")
def unmeasured(tmp_path_factory):
    graph = graphs.feed_forward(layers=1)
    options = Options("h100", budget=60)
    return compile_program(graph.program(), tmp_path_factory.mktemp("h100"), options)


def test_without_the_gpu_an_artifact_holds_each_cubin_beside_its_source(unmeasured):
    for kernel in unmeasured.manifest["kernels"].values():
        cubin = unmeasured.folder / kernel["cubin"]
        assert cubin.read_bytes().startswith(b"\x7fELF")
        for header in re.findall(r'#include "(.+)"', cubin.with_suffix(".cu").read_text()):
            assert (cubin.parent / header).exists()


def test_a_report_that_was_not_measured_says_so_and_marks_its_estimates(unmeasured):
    explanation = explain(unmeasured.folder)
    report = json.loads(json.dumps(explanation.json()))
    assert (report["measured"], report["error"], report["trials"]) == (False, None, 0)
    for kernel in (kernel for plan in report["plans"] for kernel in plan["kernels"]):
        assert kernel["ns"] is None
        assert kernel["estimated_ns"] > 0
        assert 8 <= kernel["resources"]["registers"] <= 255
        assert kernel["resources"]["spilled_bytes"] == 0
        assert kernel["resources"]["tensor_cores"] is None  # Exact never rounds to tf32.
    for shown in (explanation.text(), explanation.html()):
        assert "not measured" in shown
        assert re.search(r"\d+ threads of \d+ registers, [\d.]+ KiB of shared memory", shown)
        assert set(re.findall(r"(~?)[\d.]+ µs", shown)) == {"~"}


def test_an_unmeasured_artifact_has_trials_for_every_plan_and_passes_them(unmeasured):
    plans = range(len(unmeasured.manifest["plans"]))
    assert {check[0]["plan"] for check in unmeasured.manifest["trials"]} == {*plans}
    inputs, program = {"x": graphs.normal(5, 96)}, graphs.feed_forward(layers=1).program()
    assert_close(load(unmeasured).run(inputs).outputs, interpreter.run(program, inputs))


def test_wrong_code_in_an_unmeasured_artifact_never_serves(unmeasured, tmp_path):
    folder = shutil.copytree(unmeasured.folder, tmp_path / "copy")
    for path in folder.glob("source/*.cu"):
        path.write_text(path.read_text().replace("tanh", "sin "))
    with pytest.raises(VerificationError, match="'y' is off"):
        load(Artifact.open(folder))


def test_a_graph_that_refuses_made_up_inputs_is_not_said_to_be_checked_later(tmp_path):
    graph = lm.Graph()
    ids = graph.input("ids", (4,), "int32") - 1000
    lm.nn.functional.embedding(ids, graphs.weight(graph, 5, 8)).retrieve("y")
    compile_program(graph.program(), tmp_path, Options("h100"))
    assert "the graph refused every made-up input" in explain(tmp_path).text()


def test_the_command_says_that_it_measured_nothing(tmp_path):
    layer().save(tmp_path / "graph.lmg")
    arguments = ["compile", f"{tmp_path}/graph.lmg", "--device", "t4", "-o", f"{tmp_path}/built"]
    assert "Not measured: this machine has no t4" in CliRunner().invoke(app, arguments).output


@pytest.mark.parametrize(
    ("gpu", "formats"), [("t4", {"f16": 1}), ("l4", {"bf16": 1, "tf32": 1})], ids=["t4", "l4"]
)
def test_fast_takes_the_formats_of_the_gpu_and_reports_their_error(gpu, formats):
    graph = lm.Graph()
    x = graph.input("x", (32, 64))
    ((x @ graphs.weight(graph, 64, 64).mT) @ x.mT).retrieve("y")
    inputs = {"x": graphs.normal(32, 64)}
    with emulating(gpu):
        model = lm.compile(graph, gpu, budget=0, precision="fast", samples=[inputs])
        actual, exact = model(inputs)["y"], interpreter.run(graph.program(), inputs)["y"]
    report, error = explain(model.folder).report, np.linalg.norm(actual - exact)
    assert report.fast.formats == formats
    assert 1e-5 < report.fast.error == pytest.approx(error / np.linalg.norm(exact), rel=1e-3)


def test_tf32_is_left_out_where_a_result_cancels():
    graph, words = lm.Graph(), gpu_machine(90).words
    a, b, c = (graph.input(name, (32, 32)) for name in "abc")
    (a @ b - a @ c).retrieve("y")
    inputs = sample_inputs(program := graph.program(), {})

    def formats(**changes):
        exact = interpreter.run(program, inputs | changes)
        return choose_formats(program, words, [inputs | changes], [exact], tf32=True)[1]

    assert formats() == {"tf32": 2}
    assert formats(c=inputs["b"] + inputs["c"] / 1000) == {}


def test_a_fast_chat_model_is_held_to_its_divergence_when_it_is_first_loaded(tmp_path):
    shape = {"width": 64, "inner": 64, "heads": 2, "kv_heads": 1, "vocabulary": 64}
    program = caches.resized(decoders.decoder("q8", **shape), 4)  # Only one stream fits.
    artifact = compile_program(program, tmp_path, Options("h100", budget=0, precision="fast"))
    fast, inputs = explain(tmp_path).report.fast, trial_step(program, seed=5)
    assert {"int8 by blocks", "float16 caches"} <= fast.formats.keys()
    assert fast.error is None
    assert [check[0]["measure"] for check in artifact.manifest["trials"]] == ["divergence"]
    assert (tmp_path / artifact.manifest["sampler"]["cubin"]).exists()
    logits = load(artifact).run(inputs).outputs["logits"]
    assert np.abs(logits - interpreter.run(program, inputs)["logits"]).max() < 0.1


def test_a_scan_carries_its_state_and_stacks_steps_of_any_length(tmp_path):
    graph = lm.Graph()
    x = graph.input("x", ("steps", "width"))
    last, stack = graph.scan(x.shape[0], lambda n, h: (h / 2 + x[n], (h > 0).to("int8")), x.sum(0))
    last.retrieve("last")
    stack.retrieve("stack")
    calls = [{"x": graphs.normal(*shape)} for shape in ((3, 7), (1, 4), (5, 3000))]
    built = build(graph.program(), tmp_path, 0, nvrtc=True)
    assert_matches_interpreter(built, graph.program(), calls)


def test_a_call_with_a_bad_index_leaves_the_state_as_it_was(tmp_path):
    graph = lm.Graph()
    total = graph.state("total", np.ones(3, np.float32))
    row = lm.nn.functional.embedding(graph.input("id", (), "int32"), graph.constant(np.eye(3)))
    total.update(total + row.float() + 1)
    (total * 1).retrieve("before")
    model = build(graph.program(), tmp_path, 0, nvrtc=True).load()
    model.run({"id": np.array(2, np.int32)})
    with pytest.raises(BadInputError, match="index 3"):
        model.run({"id": np.array(3, np.int32)})
    assert model.run({"id": np.array(0, np.int32)}).outputs["before"].tolist() == [2, 2, 3]


def test_running_on_a_gpu_that_is_not_here_fails_before_compiling(monkeypatch):
    monkeypatch.setattr("luminal_compiler.compile_program", None)
    with emulating("t4"), pytest.raises(lm.DeviceError, match="h100 needs an sm_90 GPU"):
        lm.compile(layer(), "h100")


def test_a_missing_nvrtc_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    toolchain.find_nvrtc.cache_clear()
    with pytest.raises(CompileError, match=r"pip install 'luminal-cloud\[cuda\]'"):
        compile_program(layer().program(), tmp_path, Options("h100"))


def test_code_that_nvrtc_refuses_is_reported_with_its_words():
    with pytest.raises(CompileError, match='"nowhere" is undefined'):
        toolchain.start("__global__ void f() { nowhere(); }", "sm_90").result()


def test_a_graph_with_more_sizes_than_a_call_holds_is_refused(tmp_path):
    graph = lm.Graph()
    for n in range(65):
        graph.input(f"x{n}", (f"size{n}",)).retrieve(f"y{n}")
    with pytest.raises(UnsupportedError, match=r"65 dynamic sizes.*take 64"):
        compile_program(graph.program(), tmp_path, Options("h100"))
