import shutil
import tracemalloc
import zipfile
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import luminal as lm
from luminal.ir import interpreter
from luminal.ir.batching import Batching
from luminal.ir.independence import prove
from luminal.ir.signature import describe
from tests.sdk.importers.pytorch.comparing import assert_batches, assert_matches, module_of
from tests.sdk.running import run

Pair = namedtuple("Pair", ["low", "high"])


@dataclass
class Found:
    best: torch.Tensor
    spare: None
    pair: Pair


def shapes(tensors):
    return {name: list(map(str, tensor.shape)) for name, tensor in tensors.items()}


def constants(graph):
    return [node.arg.data for node in graph.program().nodes if node.op == "constant"]


def test_inputs_and_outputs_are_named_as_in_the_module():
    def forward(self, x, extras, gain, *, shift):
        y = x * gain + extras["terms"][0] + extras["terms"][1] + shift
        return Found(y, None, Pair(y.min(), y.max()))

    one = torch.ones(2)  # Passed four times, it must still make four inputs.
    graph = lm.from_torch(
        module_of(forward), (one, {"terms": [one, one]}, 3), kwargs={"shift": one}
    )
    names = ["x", "extras.terms.0", "extras.terms.1", "shift"]
    assert list(graph.inputs) == names
    outputs = run(graph, {name: np.float32([0, 10**n]) for n, name in enumerate(names)})
    assert {name: y.tolist() for name, y in outputs.items()} == {
        "best": [0, 1113],
        "pair.low": 0,
        "pair.high": 1113,
    }


@pytest.mark.parametrize(
    ("result", "names"), [("x + 1", ["output"]), ("(x, None, [x])", ["output_0", "output_2.0"])]
)
def test_results_without_keys_are_counted(result, names):
    module = module_of(eval(f"lambda self, x: {result}"))
    assert list(lm.from_torch(module, torch.ones(2)).outputs) == names


@pytest.mark.parametrize(
    "dynamic_shapes",
    [
        {"x": {0: Dim("batch", max=9)}, "y": {0: Dim("batch", max=9)}},
        {"x": {0: "batch"}, "y": {-2: "batch"}},
        [("batch", None), ["batch"]],
    ],
)
def test_a_named_size_is_shared_though_the_example_has_one_row(dynamic_shapes):
    module = module_of(lambda self, x, y: (x.sum(1), y * 2))
    graph = lm.from_torch(module, (torch.ones(1, 3), torch.ones(1, 2)), dynamic_shapes)
    assert shapes(graph.inputs) == {"x": ["batch", "3"], "y": ["batch", "2"]}
    assert_matches(graph, module, *({"x": torch.rand(n, 3), "y": torch.rand(n, 2)} for n in (1, 9)))
    assert_batches(graph)


def test_inputs_may_be_arrays_and_go_to_any_keyword():
    module = module_of(lambda self, **inputs: inputs["a"] - inputs["b"].sum())
    examples = {"a": np.ones(3, np.float32), "b": torch.ones(2)}
    graph = lm.from_torch(module, examples, {"b": ["n"]})
    assert_matches(graph, module, {"a": torch.rand(3), "b": torch.rand(7)})


def test_ranges_and_derived_sizes_are_kept():
    n = Dim("n", min=3, max=8)
    module = module_of(lambda self, x, y: x + y[1::2])
    graph = lm.from_torch(module, (torch.ones(4), torch.ones(9)), ([n], [2 * n + 1]))
    assert describe(graph.program())["sizes"] == {"n": {"min": 3, "max": 8}}
    assert_matches(graph, module, {"x": torch.rand(8), "y": torch.rand(17)})


@pytest.mark.parametrize(
    ("forward", "traced", "taken", "refused", "fault"),
    [
        ("lambda self, x: x if x.size(0) % 2 == 0 else -x", 4, 6, 5, r"n % 2\) == 0"),
        ("lambda self, *xs: xs[0] if xs[0].size(0) != 5 else -xs[0]", 4, 1, 5, "n != 5"),
        ("lambda self, x: x if x.size(0) > 3 else -x", 4, 9, 3, "within 4"),
    ],
)
def test_a_size_that_would_take_another_branch_is_refused(
    tmp_path, forward, traced, taken, refused, fault
):
    module = module_of(eval(forward))
    lm.from_torch(module, torch.ones(traced), [[["n"]]] if "*" in forward else [["n"]]).save(
        tmp_path / "graph.lmg"
    )
    graph = lm.load(tmp_path / "graph.lmg")
    (name,) = graph.inputs
    assert run(graph, {name: np.ones(taken, np.float32)})["output"].tolist() == [1] * taken
    with pytest.raises(lm.InputError, match=fault):
        run(graph, {name: np.ones(refused, np.float32)})


def test_a_module_in_training_is_imported_for_inference_and_left_as_it_was():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.LayerNorm(4).eval())
    graph = lm.from_torch(module, torch.ones(2, 3), {"input": {0: Dim.AUTO}})
    assert [part.training for part in module] == [True, True, True, False]
    assert_matches(graph, module.eval(), {"input": torch.rand(5, 3)})


def test_weights_are_copied_in_their_dtype_and_tied_ones_once():
    module = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)).bfloat16()
    module[1].weight = module[0].weight
    graph = lm.from_torch(module, torch.tensor([1, 4]))
    assert_matches(graph, module, {"input": torch.tensor([0, 2])})
    nn.init.zeros_(module[0].weight)
    (table,) = constants(graph)
    assert table.dtype.name == "bfloat16" and table.any()


def test_a_buffer_that_changes_becomes_state():
    module = module_of(lambda self, x: self.total.add_(x) * 1)
    module.register_buffer("total", torch.tensor([100.0]))
    program, state = lm.from_torch(module, torch.ones(1)).program(), {}
    seen = [interpreter.run(program, {"x": np.float32([x])}, state)["output"] for x in (1, 20)]
    assert np.concatenate(seen).tolist() == [101, 121]


def test_a_module_that_mixes_rows_is_never_batched():
    graph = lm.from_torch(module_of(lambda self, x: x - x.mean(0)), torch.ones(2, 1), [["batch"]])
    assert not isinstance(prove(graph.program()), Batching)


def test_every_obstacle_is_listed_at_once_with_its_place():
    class Inner(nn.Module):
        def forward(self, x):
            return torch.lgamma(x)

    def forward(self, x):
        noisy = self.inner(x) + torch.randn_like(x)
        return noisy[noisy > 0], torch.fft.fft(x).abs(), torch.lgamma(noisy)

    with pytest.raises(lm.UnsupportedError) as refusal:
        lm.from_torch(module_of(forward, inner=Inner()), torch.ones(4))
    message, line = str(refusal.value), Inner.forward.__code__.co_firstlineno + 1
    assert f"{__file__}:{line}, in inner\n    at {__file__}:{line + 4}" in message
    for part in ("aten.lgamma", "random", "aten.index: Indexing by a mask", "fft"):
        assert part in message


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ("torch.relu, x", "Module, not a builtin"),
        ("linear, (x, x)", r"does not fit forward\(input"),
        ("linear, x, {'x': {0: 'n'}}", r"only \['input'\]"),
        ("linear, x, [{2: 'n'}]", "input has only 2 axes"),
        ("linear, x.T", "cannot trace Linear"),
        ("linear, x, [{1: 'n'}]", r"input.size\(\)\[1\].*specialized"),
        ("module_of(lambda self, x: x if x.sum() > 0 else -x), x", "data-dependent"),
        ("module_of(lambda self, x: x), x.cfloat()", "complex64"),
    ],
)
def test_a_mistake_gets_an_error_that_names_it(arguments, fault):
    names = globals() | {"linear": nn.Linear(3, 1), "x": torch.ones(2, 3)}
    with pytest.raises(lm.LuminalError, match=fault):
        eval(f"lm.from_torch({arguments})", names)


@pytest.fixture(scope="module")
def archived(tmp_path_factory):
    """Its result has a class that is unknown where the archive is read."""

    @dataclass
    class Scores:
        logits: torch.Tensor
        spare: None = None

    torch.export.register_dataclass(Scores, serialized_type_name="elsewhere.Scores")
    module = module_of(lambda self, x: Scores(self.layer(x).softmax(1)), layer=nn.Linear(32, 32))
    path = tmp_path_factory.mktemp("archive") / "scorer.pt2"
    exported = torch.export.export(module, (torch.ones(2, 32),), dynamic_shapes=[[Dim("n"), None]])
    torch.export.save(exported, path)
    torch.utils._pytree._deregister_pytree_node(Scores)
    return module_of(lambda self, x: module(x).logits), path


def test_an_archive_loads_with_its_names_and_its_dynamic_sizes(archived):
    module, path = archived
    graph = lm.load(path)
    assert (graph.bundle().name, shapes(graph.outputs)) == ("scorer", {"logits": ["x_0", "32"]})
    assert_matches(graph, module, {"x": torch.rand(1, 32)}, {"x": torch.rand(5, 32)})
    assert_batches(graph)


def test_an_archives_matrices_can_be_stored_narrow(archived):
    module, path = archived
    graph, x = lm.load(path, "bf16"), torch.rand(3, 32)
    assert {x.shape: x.dtype.name for x in constants(graph)} == {
        (32, 32): "bfloat16",
        (32,): "float32",
    }
    np.testing.assert_allclose(run(graph, {"x": x.numpy()})["logits"], module(x).detach(), 1e-2)


@pytest.mark.parametrize(
    ("name", "fault"),
    [("short.pt2", "Cannot read short.pt2"), ("saved.pt2", "no exported"), ("x.pth", "from_torch")],
)
def test_a_file_that_is_no_archive_is_named(archived, tmp_path, name, fault):
    torch.save({"weight": torch.ones(1)}, tmp_path / name)
    (tmp_path / "short.pt2").write_bytes(archived[1].read_bytes()[:-100])
    with pytest.raises(lm.LuminalError, match=fault):
        lm.load(tmp_path / name)


def test_a_compression_bomb_is_refused_before_it_is_unpacked(archived, tmp_path):
    bomb = shutil.copy(archived[1], tmp_path / "bomb.pt2")
    with zipfile.ZipFile(bomb, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("scorer/models/more.json", bytes(65 * 2**20))
    tracemalloc.start()
    with pytest.raises(lm.FormatError, match="the limit is 20 times its size"):
        lm.load(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20
