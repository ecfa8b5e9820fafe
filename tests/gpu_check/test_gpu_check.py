"""The check gets few chances on a GPU, so all of it runs here first, on the emulated one."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch

from luminal_compiler.reference import interpret
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_executors import Artifact
from luminal_executors.cuda.model import CudaModel
from luminal_executors.devices import Draw
from luminal_executors.distances import of_norm
from luminal_executors.gpus import GPUS
from tests.cuda.building import narrowest
from tests.cuda.emulator.standing_in import emulating, environment
from tests.cuda.test_cubins import NVDISASM
from tests.gpu_check import __main__ as command
from tests.gpu_check import bundle, summary, tuning, twins, weights
from tests.gpu_check import small as small_checks
from tests.gpu_check.preparing import models, small
from tests.gpu_check.preparing.packing import prepare
from tests.gpu_check.preparing.recipes import Weights
from tests.gpu_check.timing import Bench

H100 = GPUS["h100"]
TINY = {
    "decoder": models.decoder(
        34, vocabulary=96, width=64, inner=96, heads=2, kv_heads=1, layers=2, theta=100
    ),
    "encoder": models.encoder(
        True, ((2, 24),), vocabulary=50, width=32, inner=64, heads=2, layers=1
    ),
    "convnet": models.convnet(False, (2,), width=4, depths=(1, 2), classes=10, side=16),
}


def spoil(source, how):
    """The emulator runs the source, so the cubin can stay as it is."""
    text, count = re.subn(r"(__global__[^{]*\{)", rf"\1 {how}", source.read_text())
    assert count == 1
    source.write_text(text)


def alternatives(folder, name):
    found = bundle.model(folder, name)["cases"][0]["alternatives"]
    return [other for others in found.values() for other in others]


def gpu_check(folder, out):
    words = [sys.executable, "-m", "tests.gpu_check", "--bundle", folder]
    words += ["--torch-device", "cpu", "--timing-seconds", "0"]
    variables = os.environ | environment() | {"OUT": str(out), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(words, cwd=bundle.ROOT, env=variables, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done, json.loads((out / "gpu-check.json").read_text())


def test_a_candidate_that_writes_nothing_is_named_and_never_kept(tmp_path):
    folder, record = tmp_path / "bundle", {}
    model = models.convnet(False, (1,), width=4, depths=(), classes=10, side=16)
    prepare(folder, H100, {}, {"stem": model}, most_alternatives=1)
    *right, wrong = alternatives(folder, "stem")
    spoil(folder / wrong["entry"]["source"], "return;")
    with emulating():
        for found in tuning.check(Bench(folder, tmp_path, "cpu", seconds=0), "stem", 0):
            record |= found
    (fault,) = summary.faults({"stale": False, "small": {}, "cases": {"stem": record}})
    assert wrong["name"] in fault
    assert record["best"]["distance"] < 1e-5
    tried = [other for kernel in record["kernels"] for other in kernel["alternatives"]]
    assert {x["name"] for x in tried if "measured_ns" in x} == {x["name"] for x in right}
    assert wrong["name"] not in json.dumps(record["variants"])


def test_it_imports_only_numpy_pytorch_and_the_executors():
    script = """if True:
        import sys, numpy, torch
        before = set(sys.modules)
        import tests.gpu_check.__main__, tests.gpu_check.agenda
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*sorted(new - sys.stdlib_module_names - {"numpy", "torch", "__mp_main__"}))
    """
    found = subprocess.check_output([sys.executable, "-c", script], cwd=bundle.ROOT, text=True)
    assert found.split() == ["luminal_executors", "tests"]


def test_a_machine_that_cannot_make_the_bundle_is_told_how_to(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "find_spec", lambda _: None)
    stale = {"capability": 90, "fingerprint": "other sources"}
    with emulating("h200") as driver:
        with pytest.raises(SystemExit, match="make gpu-bundle GPU=h200"):
            command.ready(tmp_path, driver.identity)
        (tmp_path / bundle.INDEX).write_text(json.dumps(stale))
        assert command.ready(tmp_path, driver.identity) == stale
    assert "make gpu-bundle GPU=h200" in capsys.readouterr().out
    assert summary.faults({"stale": True, "small": {}, "cases": {}})


@pytest.mark.parametrize(
    ("ours", "skips", "nbytes", "goal"),
    [
        ((1, 2), 0, None, "met"),
        ((1, 4), 0, None, "missed"),
        ((1, 2), 1, None, "unknown"),
        ((1, 4), 0, 3.3e9 * 3, "met"),
        ((1, 4), 0, 3.1e9 * 3, "missed"),
    ],
)
def test_a_goal_is_met_only_on_both_measures_against_a_rival_at_its_best(
    ours, skips, nbytes, goal, capsys
):
    best = {"device_ns": ours[0] * 1e6, "call_ns": ours[1] * 1e6, "distance": 0}
    rival = {"device_ns": 2e6, "call_ns": 3e6, "cuda_graph_skips": skips}
    record = {"best": best, "bytes": nbytes, "slowest": [], "eager": {}, "compiled": {"": rival}}
    given = {"gpu": "", "ceilings": {"copy_bytes_per_ns": 3000}, "faults": [], "seconds": 0}
    summary.show({**given, "small": {}, "cases": {"model": record}})
    assert f"| {goal} |" in capsys.readouterr().out


def drawn(name, recipe):
    tensor = weights.draw(name, recipe, "cpu")
    return tensor.view(torch.uint8).numpy().view(recipe["dtype"])


def distances_from_the_twin(model):
    """Those of the interpreter's results for the graph as it is, and as it is compiled."""
    made, twin = Weights(drawn), twins.TWINS[model.family]
    program = model.program(H100, made)
    calls = twin.calls(model.settings, choose_buckets(program, model.loads)[0], 0)
    described = {**vars(model), "recipes": made.recipes}
    expected = twins.reference(described, weights.draw_all(described, "cpu"), calls)
    programs = program, narrowest(program) if model.fast else program
    return [of_norm(*interpret(x, calls)[-1].values(), expected) for x in programs]


@pytest.mark.parametrize("name", TINY)
def test_a_twin_computes_what_its_graph_does(name):
    assert distances_from_the_twin(TINY[name])[0] < 1e-5


@pytest.mark.long
@pytest.mark.parametrize("name", models.MODELS)
def test_a_big_model_is_well_within_its_limit_of_its_twin(name):
    model = models.MODELS[name]
    if model.family == "decoder":
        settings = model.settings | {"layers": 1, "vocabulary": 4096, "context": 8}
        model = models.decoder(**settings)
    exact, compiled = distances_from_the_twin(model)
    print(exact, compiled)
    assert exact < 1e-5
    assert compiled < tuning.limit(vars(model)) / 3


@pytest.mark.long
def test_the_small_cases_pass_and_use_every_instruction(tmp_path):
    prepare(tmp_path, H100, small.cases(H100), {})
    done, findings = gpu_check(tmp_path, tmp_path)
    assert done.returncode == 0
    assert all("seconds" in record for record in findings["small"].values())
    listings = (subprocess.check_output([NVDISASM, "-c", x]) for x in tmp_path.rglob("*.cubin"))
    used = set(re.findall(r"\*/\s+(?:@!?\w+ )?([A-Z][\w.]+)", b"".join(listings).decode()))
    wanted = {
        *("HMMA.16816.F32", "HMMA.16816.F32.BF16", "HMMA.1688.F32.TF32"),
        *(f"IMMA.16832.{a}8.{b}8" for a in "SU" for b in "SU"),
        *("IDP.4A.S8.S8", "IDP.4A.U8.S8", "LDSM.16.M88.4", "LDSM.16.M88.2", "LDGDEPBAR"),
    }
    assert wanted <= used


@pytest.mark.long
def test_a_sampler_that_ignores_its_limits_is_caught(tmp_path, monkeypatch):
    small.write(small.cases(H100)["decoder"], H100, tmp_path)
    sample = CudaModel.sample

    def careless(model, inputs, draws):
        return sample(model, inputs, [Draw(draw.seed, temperature=1.0) for draw in draws])

    monkeypatch.setattr(CudaModel, "sample", careless)
    with emulating():
        (found,) = small_checks.check_sampler(tmp_path)
    assert len(found["wrong"]) == 5


@pytest.mark.long
def test_the_whole_check_goes_on_after_a_sticky_error_and_fails(tmp_path):
    folder, cases = tmp_path / "bundle", small.cases(H100)
    chosen = {name: cases[name] for name in ("elements", "softmax", "sort")}
    prepare(folder, H100, chosen, TINY, most_alternatives=1)
    for name, how in (("elements", "*(volatile int *)16 = 0;"), ("softmax", "return;")):
        source = next((folder / "small" / name).rglob("*.cu"))
        spoil(source, how)
        manifest = json.loads((source.parents[1] / "artifact.json").read_text())
        Artifact.seal(source.parents[1], {k: x for k, x in manifest.items() if k != "files"})

    done, findings = gpu_check(folder, tmp_path)

    assert done.returncode == 1
    sticky, wrong = findings["faults"]
    assert sticky.startswith("elements: DeviceLostError")
    assert wrong.startswith("softmax: The compiled code failed")
    assert done.stdout.splitlines()[-1].startswith("FAILED")
    assert "tokens/s" in done.stdout
    rivals = [
        (rival, record["limit"])
        for record in findings["cases"].values()
        for rival in (*record["eager"].values(), *record["compiled"].values())
    ]
    assert len(rivals) == 10
    assert all(rival["distance"] < limit and rival["call_ns"] > 0 for rival, limit in rivals)
