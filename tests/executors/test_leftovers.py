"""Customers share an executor's memory, and none can read what another left there.

Every test of generated code also runs on littered memory: see `tests.compiler.building`.
"""

import numpy as np
import pytest

import luminal as lm
from luminal.ir import interpreter
from luminal_executors import CpuDevice
from tests.compiler.building import THREADS, build
from tests.compiler.test_steps import attention
from tests.decoders import step

SECRET = np.float32(1234.5)


def confiding():
    graph = lm.Graph()
    x = graph.input("x", (512, 512))
    graph.scan(3, lambda _, y: (y.T.abs(), y.amax()), x)[1].retrieve("y")
    return graph.program()


def prying():
    """Each output has elements that no input gives a value."""
    graph = lm.Graph()
    x, turns = graph.input("x", ("n", 37)), graph.input("turns", ("turns",))
    slots = graph.input("slots", ("n",), "int64")
    graph.zeros((300, 37)).index_copy(0, slots, x).retrieve("scattered")
    padded = lm.nn.functional.pad(x, (9, 9, 9, 9)).contiguous()
    (padded @ padded.T).retrieve("padded")
    last, history = graph.scan(turns.shape[0], lambda _, y: (y + 1, y), x * 2)
    (last + history.sum(0)).retrieve("never looped")
    hidden = graph.arange(x.shape[0]) > graph.arange(x.shape[0])[:, None] + 1000
    lm.where(hidden, x @ x.T, 0).sum(1).retrieve("all masked")
    (x[:, :0] @ x[:, :0].T).retrieve("empty sum")
    return graph.program()


def load(device, program, folder, seed=0):
    built = build(program, folder, seed)
    return device.load_draft(built.folder, built.manifest)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_graph_cannot_read_what_another_left_in_the_arena(seed, tmp_path):
    device, program = CpuDevice(THREADS), prying()
    earlier = load(device, confiding(), tmp_path / "earlier")
    later = load(device, program, tmp_path / "later", seed)
    inputs = {
        "x": np.ones((3, 37), np.float32),
        "turns": np.zeros(0, np.float32),
        "slots": np.array([5, 7, 290]),
    }
    earlier.run({"x": np.full((512, 512), SECRET)})
    assert np.count_nonzero(device._arena.view(np.float32) == SECRET) >= 512 * 512
    np.testing.assert_equal(later.run(inputs).outputs, interpreter.run(program, inputs))


def test_a_cache_is_blank_whoever_had_its_memory_before(tmp_path):
    device, built = CpuDevice(THREADS), build(attention(), tmp_path, 0)
    earlier = device.load_draft(built.folder, built.manifest)
    earlier.run(step((list(range(40)), 40, [0, 1])))
    assert all(cache.any() for cache in earlier.states())
    beside = device.load_draft(built.folder, built.manifest)
    earlier.close()
    after = device.load_draft(built.folder, built.manifest)
    # It claims a past of 39 tokens on those pages, which it never wrote.
    prying_step = step((list(range(40)), 1, [0, 1]))
    expected = interpreter.run(attention(), prying_step)["logits"]
    for model in (beside, after):
        assert not any(cache.any() for cache in model.states())
        np.testing.assert_allclose(model.run(prying_step).outputs["logits"], expected, atol=1e-5)
