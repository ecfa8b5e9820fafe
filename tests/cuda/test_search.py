"""The search on an emulated GPU, among candidates that spill or that spoil the device."""

import threading
from dataclasses import replace

import pytest

import luminal as lm
from luminal.ir import interpreter
from luminal_compiler import Options, compile_program, explain
from luminal_compiler.cuda.estimate import Estimator
from luminal_compiler.cuda.workshop import CudaWorkshop
from luminal_executors import Artifact, OutOfMemoryError
from tests.bounded import assert_close
from tests.compiler import graphs
from tests.cuda.emulator.standing_in import emulating
from tests.cuda.test_pipeline import layer, load

# More values at once than any thread has registers. No call has that size, so it never runs.
SPILL = """
if (call->sizes[0] == -1) {
    volatile f32 *const memory = (f32 *)scratch;
    f32 held[300];
#pragma unroll
    for (int n = 0; n < 300; n++) held[n] = memory[n];
#pragma unroll
    for (int n = 0; n < 300; n++) memory[n] = held[299 - n];
}
"""
WILD_WRITE = "((volatile char *)call)[-(1ll << 20)] = 1;"


def assert_works(model):
    inputs = {"x": graphs.normal(13, 64)}
    assert_close(model.run(inputs).outputs, interpreter.run(layer().program(), inputs))


def plant(monkeypatch, code, where):
    """Have each kernel run `code` last, if `where(space, choice)`."""
    printed = CudaWorkshop._print

    def planted(workshop, space, choice):
        source = printed(workshop, space, choice)
        text = source.text.rstrip().removesuffix("}") + code + "}\n"
        return replace(source, text=text) if where(space, choice) else source

    monkeypatch.setattr(CudaWorkshop, "_print", planted)


def search_with_a_bad_first_round(code, folder, monkeypatch):
    stop, rounds = threading.Event(), []
    plant(monkeypatch, code, lambda *_: len(rounds) == 1)

    def count(step):
        rounds.extend([step] * (step.stage == "searching"))
        if len(rounds) > 3:
            stop.set()

    options = Options("h100", budget=1e6, cache=None)
    return compile_program(layer().program(), folder, options, progress=count, stop=stop)


@pytest.mark.usefixtures("emulated_gpu")
def test_the_default_is_the_best_schedule_that_does_not_spill(tmp_path, monkeypatch):
    def ranked(estimator):
        yield from (tuple(n * (x == "threads") for x in estimator.space.knobs) for n in range(3))

    monkeypatch.setattr(Estimator, "ranked", ranked)
    plant(monkeypatch, SPILL, lambda _, choice: not any(choice))
    compile_program(layer().program(), tmp_path, Options("h100", budget=0))
    ((kernel,),) = (plan.kernels for plan in explain(tmp_path).report.plans)
    assert (kernel.resources.threads, kernel.resources.spilled_bytes) == (128, 0)


@pytest.mark.usefixtures("emulated_gpu")
def test_with_the_gpu_the_search_measures_and_the_model_runs_there():
    model, inputs = lm.compile(layer(), "h100", budget=3), {"x": graphs.normal(13, 64)}
    assert_close(model(inputs), interpreter.run(layer().program(), inputs))
    explanation = explain(model.folder)
    report, (kernel,) = explanation.report, explanation.report.plans[0].kernels
    assert report.measured
    assert report.error < 1e-5
    assert kernel.ns > 0
    assert kernel.estimated_ns is None
    assert "not measured" not in explanation.text()
    assert "trials" not in Artifact.open(model.folder).manifest


@pytest.mark.usefixtures("emulated_gpu")
def test_a_candidate_that_spoils_the_device_costs_only_itself(tmp_path, monkeypatch):
    artifact = search_with_a_bad_first_round(WILD_WRITE, tmp_path, monkeypatch)
    report = explain(tmp_path).report
    assert report.failed_trials >= 1
    assert report.trials >= 1
    assert_works(load(artifact))


@pytest.mark.usefixtures("emulated_gpu")
def test_a_candidate_that_spills_is_never_run(tmp_path, monkeypatch):
    search_with_a_bad_first_round(SPILL + WILD_WRITE, tmp_path, monkeypatch)
    report = explain(tmp_path).report
    assert report.spilled_trials >= 2
    assert report.failed_trials == 0


@pytest.mark.usefixtures("emulated_gpu")
def test_a_partition_that_spoils_the_device_leaves_the_default(tmp_path, monkeypatch):
    plant(monkeypatch, WILD_WRITE, lambda space, _: sum(x.is_dot for x in space.kernel.steps) > 1)
    graph, stop = lm.Graph(), threading.Event()
    x = (graph.input("x", (64, 32)) @ graphs.weight(graph, 32, 32)).tanh()
    (x @ graphs.weight(graph, 32, 16)).retrieve("y")
    stop.set()
    compile_program(graph.program(), tmp_path, Options("h100", budget=1e6, cache=None), stop=stop)
    report = explain(tmp_path).report
    assert (report.failed_trials, len(report.plans[0].kernels)) == (1, 2)


def test_a_full_gpu_is_reported_as_that(tmp_path):
    with emulating(memory_bytes=4096), pytest.raises(OutOfMemoryError):
        compile_program(layer().program(), tmp_path, Options("h100", budget=0))
    assert not list(tmp_path.iterdir())
