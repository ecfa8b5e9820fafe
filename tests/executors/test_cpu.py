"""Loading and running artifacts."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import luminal as lm
from luminal_compiler import Options, compile_program
from luminal_executors import Artifact, ArtifactError, BadInputError, CpuDevice, ExecutorError

TABLE = np.arange(5000 * 64, dtype=np.float32).reshape(5000, 64)


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    """Looks ids up, and counts the ids of all its calls."""
    graph = lm.Graph()
    ids = graph.input("ids", ("count",), "int64")
    seen = graph.state("seen", np.zeros((), np.int64))
    seen.update(seen + ids.new_full((), ids.shape[0]))
    lm.nn.functional.embedding(ids, graph.constant(TABLE)).retrieve("rows")
    seen.retrieve("seen before")
    return compile_program(
        graph.bundle().main, tmp_path_factory.mktemp("lookup"), Options(budget=0)
    )


@pytest.fixture
def copy(artifact, tmp_path):
    return shutil.copytree(artifact.folder, tmp_path / "a folder with spaces")


def look_up(model, *ids):
    return model.run({"ids": np.array(ids, np.int64)})


def test_an_artifact_runs_from_wherever_it_is_copied(copy):
    run = look_up(CpuDevice(2).load(Artifact.open(copy)), 3, 4999)
    np.testing.assert_array_equal(run.outputs["rows"], TABLE[[3, 4999]])
    assert run.execution_ns > 0


@pytest.mark.parametrize("bad", [5000, -1, 2**40])
def test_a_bad_index_fails_its_call_and_leaves_the_state(artifact, bad):
    model = CpuDevice(2).load(artifact)
    look_up(model, 1, 2)
    with pytest.raises(BadInputError, match=f"index {bad} is out of range.*5000"):
        look_up(model, 1, bad, 2)
    assert look_up(model, 7).outputs["seen before"] == 2


def test_each_load_starts_from_the_initial_state(artifact):
    device = CpuDevice(2)
    look_up(device.load(artifact), 1, 2, 3)
    assert look_up(device.load(artifact)).outputs["seen before"] == 0


def test_an_input_that_is_not_contiguous_is_read_by_its_strides(artifact):
    ids = np.arange(20)[::-3]
    rows = CpuDevice(1).load(artifact).run({"ids": ids}).outputs["rows"]
    np.testing.assert_array_equal(rows, TABLE[ids])


def test_callers_on_many_threads_get_their_own_results(artifact):
    model = CpuDevice(3).load(artifact)
    requests = [np.random.default_rng(n).integers(5000, size=40 * n) for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for ids, run in zip(
            requests, pool.map(lambda ids: model.run({"ids": ids}), requests), strict=True
        ):
            np.testing.assert_array_equal(run.outputs["rows"], TABLE[ids])


def test_a_call_that_needs_too_much_memory_is_refused_before_it_runs(artifact):
    with pytest.raises(BadInputError, match="send smaller inputs"):
        look_up(CpuDevice(1, call_bytes=1 << 20).load(artifact), *[0] * 5000)


def test_a_closed_model_says_so(artifact):
    model = CpuDevice(1).load(artifact)
    model.close()
    with pytest.raises(ExecutorError, match="closed"):
        look_up(model, 0)


def edit(folder, **changes):
    path = folder / "artifact.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_truncated_weights_are_refused(copy):
    (copy / "weights.bin").write_bytes(b"\0" * 100)
    with pytest.raises(ArtifactError, match=r"weights\.bin"):
        Artifact.open(copy)


def test_a_newer_format_is_refused_by_name(copy):
    edit(copy, format=99)
    with pytest.raises(ArtifactError, match="format 99"):
        Artifact.open(copy)


def test_code_for_instructions_that_this_cpu_lacks_is_not_loaded(artifact, copy):
    edit(copy, target=artifact.manifest["target"] | {"features": ["avx1024"]})
    with pytest.raises(ArtifactError, match="lacks avx1024"):
        CpuDevice(1).load(Artifact.open(copy))


@pytest.mark.parametrize(
    "changes",
    [
        {"files": {"weights.bin": {"bytes": TABLE.nbytes}}},
        {"encoder": "."},
        {"encoder": 5},
        {"target": None},
        {"signature": {"inputs": [{"name": "ids", "dtype": "odd"}]}},
        {"states": [{"bytes": -(2**70)}]},
        {"weights": "missing.bin"},
    ],
    ids=str,
)
def test_a_damaged_manifest_is_refused(copy, changes):
    edit(copy, **changes)
    with pytest.raises(ArtifactError, match="not a whole artifact"):
        CpuDevice(1).load(Artifact.open(copy))


def test_a_manifest_cannot_name_a_file_outside_its_folder(artifact, copy):
    edit(copy, files={f"../{copy.name}/weights.bin": artifact.manifest["files"]["weights.bin"]})
    with pytest.raises(ArtifactError, match="not a path within it"):
        Artifact.open(copy)
