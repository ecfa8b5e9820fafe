"""Small real architectures are right on the emulated GPU, in each format, on random schedules."""

import numpy as np
import pytest

import luminal as lm
from luminal.ir import caches, interpreter
from luminal.ir.samples import sample_inputs
from luminal.models.bert import Bert, Config
from luminal.nn import functional as F
from luminal_compiler.lowering.machine import gpu_machine
from luminal_compiler.precision.choice import choose_formats
from luminal_executors import distances
from luminal_executors.gpus import GPUS
from tests import decoders
from tests.compiler.building import assert_matches_interpreter
from tests.compiler.graphs import normal, weight
from tests.cuda.building import build
from tests.selecting import only


def transformer():
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
    sizes = {"vocab_size": 50, "max_position_embeddings": 128, "num_hidden_layers": 1}
    model, rng = Bert(Config(model_type="bert", **shape, **sizes)), np.random.default_rng(0)
    parameters = model.named_parameters()
    model.load_state_dict({k: decoders.random_weight(rng, x.shape, "f4") for k, x in parameters})
    graph = lm.Graph()
    model(graph.input("ids", ("tokens",), "int32"), graph.pack("tokens", "rows", 128)).retrieve("y")
    program = graph.program()
    sizes = {"tokens": 75, "rows": 3}
    return program, sizes, [sample_inputs(program, x) for x in (sizes, {"tokens": 1, "rows": 1})]


def convnet():
    graph = lm.Graph()

    def conv(x, channels, side, **options):
        filters = weight(graph, channels, x.shape[1] // options.get("groups", 1), side, side)
        return F.conv2d(x, filters, weight(graph, channels), padding=side // 2, **options)

    x = graph.input("x", ("batch", 3, 21, 19))
    x = F.max_pool2d(conv(x, 32, 5, stride=2).relu(), 3, 2, 1)
    x = (x + conv(conv(conv(x, 16, 1).relu(), 24, 3).relu(), 32, 3)).relu()
    x = conv(conv(x, 32, 3, groups=32), 40, 1, stride=2)
    (x.mean((2, 3)) @ weight(graph, 20, 40).mT).retrieve("y")
    return graph.program(), {"batch": 2}, [{"x": normal(n, 3, 21, 19)} for n in (3, 1)]


def decoder(kind, tokens):
    program = decoders.decoder(kind, width=64, inner=96)
    a, b = (np.random.default_rng(seed).integers(200, size=70).tolist() for seed in (0, 1))
    steps = [
        decoders.step((a[:37], 37, [5, 2]), (b[:2], 2, [0])),
        decoders.step((b[:3], 1, [0]), (a[:38], 1, [5, 2])),
    ]
    return program, program.paging.sizes(2, tokens, 64), steps


MODELS = {
    "transformer": transformer,
    "convnet": convnet,
    "q8 decoding": lambda: decoder("q8", 1),
    "q4 prompts": lambda: decoder("q4", 16),
}
# The estimator's own choice, and random ones.
CASES = [("h100", None), ("h100", 0), ("t4", 1), *((x, n) for n, x in enumerate([*GPUS] * 2, 2))]


@pytest.mark.parametrize("case", only([("t4", 1)], of=CASES[1:]), ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_equals_the_interpreter(name, case, tmp_path):
    (gpu, seed), (program, sizes, calls) = case, MODELS[name]()
    built = build(program, tmp_path, seed, gpu=gpu, sizes=sizes)
    assert_matches_interpreter(built, program, calls)


@pytest.mark.parametrize("case", only([("h100", None)], of=CASES), ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_a_narrowed_model_is_nearer_to_its_own_graph_than_that_is_to_exact(name, case, tmp_path):
    (gpu, seed), (exact, sizes, calls) = case, MODELS[name]()
    capability = GPUS[gpu].capability
    truth = interpreter.run(exact, calls[0])
    program, formats = choose_formats(
        exact, gpu_machine(capability).words, calls[:1], [truth], gpu=True
    )
    assert formats
    model = build(program, tmp_path, seed, gpu=gpu, sizes=sizes).load()
    ((actual,), (expected,), (truth,)) = (
        x.values() for x in (model.run(calls[0]).outputs, interpreter.run(program, calls[0]), truth)
    )
    # A value that lies on the edge between two narrow ones may round to either.
    assert distances.of_norm(actual, expected) < distances.of_norm(expected, truth) / 2


@pytest.mark.parametrize("name", only(["convnet", "q4 prompts"], of=MODELS))
def test_attention_and_other_float32_dots_stay_near_on_tensor_cores(name, tmp_path):
    program, sizes, calls = MODELS[name]()
    if program.paging:
        program = caches.retyped(program, lm.DType.FLOAT16)

    def panels(space):
        return {"panels": space.knobs["panels"][-1]}

    built, state = build(program, tmp_path, 5, sizes=sizes, tf32=True, pin=panels), {}
    text = "".join(source.text for source in built.sources)
    assert "mma_f32" in text
    assert ("mma_f16" in text and "Transposed<" in text) == bool(program.paging)
    model = built.load()
    for inputs in calls:
        ((actual,), (expected,)) = (
            x.values() for x in (model.run(inputs).outputs, interpreter.run(program, inputs, state))
        )
        assert distances.of_norm(actual, expected) < 2e-3


@pytest.mark.long
@pytest.mark.parametrize(("gpu", "seed"), CASES[:3])
def test_an_upsampling_block_of_a_unet_equals_the_interpreter(gpu, seed, tmp_path):
    graph = lm.Graph()
    x = F.interpolate(graph.input("x", ("batch", 24, 5, 7)), scale_factor=2)
    x = F.conv2d(x, weight(graph, 40, 24, 3, 3), padding=1)
    F.silu(F.group_norm(x, 4, weight(graph, 40))).retrieve("y")
    built = build(program := graph.program(), tmp_path, seed, gpu=gpu, sizes={"batch": 2})
    assert_matches_interpreter(built, program, [{"x": normal(3, 24, 5, 7)}])
