"""Models as PyTorch's two exporters write them: they match, and batch exactly if that is safe."""

import warnings

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import luminal as lm
from luminal.ir import independence, samples
from tests.onnx_models import NAMES, onnx_model
from tests.sdk.importers.onnx.models import assert_as_runtime, normal, parse, run
from tests.sdk.ir.batches import assert_batches_safely

SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
SMALL |= {"num_hidden_layers": 1, "vocab_size": 50}


class Applying(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def exported(path, module, inputs, axes, *, dynamo=False):
    dynamic = {"dynamic_shapes": ((axes,) * len(inputs),)}
    dynamic = dynamic if dynamo else {"dynamic_axes": dict.fromkeys(inputs, axes)}
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), arguments, path, input_names=list(inputs), dynamo=dynamo, **dynamic
        )
    return path


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(3, 50, (batch, length))
    return {
        "ids": ids,
        "mask": np.int64(np.arange(length) < length - np.arange(batch)[:, None] % length),
    }


@pytest.mark.parametrize(
    ("family", "dynamo"),
    [("bert", True), ("roberta", False), ("gpt2", False), ("llama", False), ("deberta-v2", False)],
)
def test_a_transformer_matches_at_other_sizes_and_batches(tmp_path, family, dynamo):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL, use_cache=False)
    model = transformers.AutoModel.from_config(config)
    module = Applying(lambda m, ids, mask: m(ids, attention_mask=mask)[0], model)
    axes = {0: "batch", 1: "length"}
    path = exported(tmp_path / "m.onnx", module, tokens(3, 7), axes, dynamo=dynamo)
    graph = assert_as_runtime(path, tokens(1, 1), tokens(4, 11))
    assert_batches_safely(graph.program(), [tokens(1, 5), tokens(3, 5)])


@pytest.mark.long
def test_a_network_of_dynamic_height_and_width_matches_and_batches(tmp_path):
    def forward(down, norm, up, x):
        low = norm(down(F.pad(x, (1, 1, 1, 1), "reflect")))
        blurred = F.interpolate(low, size=x.shape[2:], mode="bilinear")
        coarse = F.interpolate(F.max_pool2d(x, 2), scale_factor=2)
        return F.pixel_shuffle(up(torch.cat([blurred, coarse], 1)), 2)

    torch.manual_seed(0)
    parts = nn.Conv2d(4, 4, 3, 2), nn.GroupNorm(2, 4), nn.ConvTranspose2d(8, 4, 2, 2)
    axes = {0: "batch", 2: "height", 3: "width"}
    path = exported(tmp_path / "m.onnx", Applying(forward, *parts), {"x": normal(2, 4, 8, 8)}, axes)
    graph = assert_as_runtime(path, {"x": normal(3, 4, 6, 14)}, compiled=True)
    assert_batches_safely(graph.program(), [{"x": normal(n, 4, 4, 6)} for n in (2, 1)])


def test_a_stacked_two_way_lstm_takes_any_length_and_batches(tmp_path):
    torch.manual_seed(0)
    layer = nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True)
    module, axes = Applying(lambda m, x: m(x)[0], layer), {0: "batch", 1: "length"}
    path = exported(tmp_path / "m.onnx", module, {"x": normal(2, 3, 8)}, axes)
    graph = assert_as_runtime(path, {"x": normal(1, 1, 8)}, {"x": normal(3, 50, 8)}, compiled=True)
    assert_batches_safely(graph.program(), [{"x": normal(n, 4, 8)} for n in (2, 1)])


def test_picking_a_token_from_each_row_batches_although_the_export_flattens_the_rows(tmp_path):
    module = Applying(lambda x: x[torch.arange(x.shape[0]), x[..., 0].argmax(1)])
    path = exported(tmp_path / "m.onnx", module, {"x": normal(2, 3, 4)}, {0: "batch", 1: "length"})
    graph = assert_as_runtime(path, {"x": normal(3, 5, 4)})
    assert_batches_safely(graph.program(), [{"x": normal(n, 6, 4)} for n in (2, 3)])


@pytest.mark.parametrize(
    "steps",
    [
        "m = ReduceMean(x, zero) y = Sub(x, m)",
        "y = Softmax <axis = 0> (x)",
        "t = Transpose(x) y = MatMul(x, t)",
        "t = Transpose(x) s = Shape(x) y = Reshape(t, s)",
        "y = CumSum(x, zero)",
        "y = Slice(x, back, front, zero, back)",
        "first = Gather(x, zero) y = Add(x, first)",
        "i = ArgMin <axis = 1, keepdims = 0> (x) y = Gather(x, i)",
        "s = Size(x) n = Cast <to = 1> (s) y = Div(x, n)",
        "q, scale, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, z)",
        "y, m, v = BatchNormalization <training_mode = 1> (x, w, w, w, w)",
    ],
)
def test_a_model_that_mixes_rows_is_never_batched(steps):
    numbers = {"zero": np.int64([0]), "back": np.int64([-1]), "front": np.int64([-(2**63)])}
    model = parse(f"(float[n,2] x) => (y) {{ {steps} }}", w=np.float32([1, 2]), **numbers)
    graph, x = lm.from_onnx(model), normal(5, 2)
    apart = [row.tolist() for part in (x[:2], x[2:]) for row in run(graph, {"x": part})[0]]
    assert run(graph, {"x": x})[0].tolist() != apart
    assert isinstance(independence.prove(graph.program()), independence.Refusal)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_published_model_matches_through_compiled_code_and_batches(name):
    program = lm.from_onnx(onnx_model(name)).program()
    batching = independence.prove(program)
    assert batching.rows == program.bindings[0].name
    sizes = ({batching.rows.name: rows, "sequence_length": n} for rows, n in [(1, 5), (2, 33)])
    calls = (samples.sample_inputs(program, wanted) for wanted in sizes)
    assert_as_runtime(onnx_model(name), *calls, compiled=True, tolerance=1e-4)
