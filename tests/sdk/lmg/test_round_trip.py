import json

import numpy as np
import pytest
import safetensors

import luminal as lm
from luminal import lmg
from luminal.bundle import Bundle
from luminal.ir import interpreter
from luminal.ir.ops import Op
from tests.random_graphs import random_inputs, random_program


def test_random_programs_come_back_with_the_same_results_and_the_same_bytes(tmp_path):
    first, second = tmp_path / "first.lmg", tmp_path / "second.lmg"
    for seed in range(120):
        program = random_program(seed)
        lmg.write(Bundle({"main": program}), first)
        loaded, inputs = lmg.read(first), random_inputs(program, seed)
        before, after = (interpreter.run(x, inputs) for x in (program, loaded.main))
        assert list(before) == list(after)
        assert [x.tobytes() for x in before.values()] == [x.tobytes() for x in after.values()]
        lmg.write(loaded, second)
        assert first.read_bytes() == second.read_bytes()


@pytest.fixture
def graph():
    graph = lm.Graph()
    x = graph.input("x", (lm.dim("n", 1, 50), 4))
    (x @ graph.constant(np.tri(4, dtype=np.float32), name="layer.weight")).retrieve("y")
    graph.require(x.shape[0] % 2 - 1, "n must be odd")
    return graph


def test_the_file_is_plain_safetensors_with_a_json_manifest(tmp_path, graph):
    graph.save(tmp_path / "g.lmg")
    with safetensors.safe_open(tmp_path / "g.lmg", "numpy") as file:
        manifest = json.loads(file.metadata()["luminal"])
        np.testing.assert_array_equal(file.get_tensor("weight.0"), np.tri(4))
    assert (manifest["version"], manifest["task"]) == (1, {"kind": "tensor"})
    assert manifest["graphs"]["main"]["sizes"] == {"n": [1, 50]}


def test_requirements_on_sizes_still_hold_after_loading(tmp_path, graph):
    graph.save(tmp_path / "g.lmg")
    with pytest.raises(lm.InputError, match="n must be odd"):
        interpreter.run(lm.load(tmp_path / "g.lmg").program(), {"x": np.zeros((2, 4), "f")})


def test_graphs_share_one_mapped_copy_of_a_weight_and_assets_ride_along(tmp_path, graph):
    graphs, assets = dict.fromkeys(["main", "other"], graph.program()), {"notes.txt": b"\0\xff"}
    lmg.write(Bundle(graphs, name="naïve", assets=assets), tmp_path / "g.lmg")
    loaded = lmg.read(tmp_path / "g.lmg")
    (weight,) = {n.arg for g in loaded.graphs.values() for n in g.nodes if n.op is Op.CONSTANT}
    assert (loaded.name, loaded.assets, weight.name) == ("naïve", assets, "layer.weight")
    assert not weight.data.flags.owndata
    assert not weight.data.flags.writeable


def test_a_state_of_zeros_takes_no_room(tmp_path):
    graph = lm.Graph()
    graph.state("cache", np.broadcast_to(np.float32(0), (1000, 1000))).sum().retrieve()
    graph.save(tmp_path / "g.lmg")
    assert (tmp_path / "g.lmg").stat().st_size < 1000
    assert lmg.read(tmp_path / "g.lmg").main.states["cache"].initial.shape == (1000, 1000)


def test_what_could_not_be_read_is_not_written_and_the_old_file_stays(tmp_path, graph):
    graph.save(tmp_path / "g.lmg")
    graph.outputs["y"].retrieve("two\nlines")
    with pytest.raises(lm.FormatError, match=r"Cannot write g\.lmg.*printable"):
        graph.save(tmp_path / "g.lmg")
    assert list(lm.load(tmp_path / "g.lmg").outputs) == ["y"]
    assert [path.name for path in tmp_path.iterdir()] == ["g.lmg"]
