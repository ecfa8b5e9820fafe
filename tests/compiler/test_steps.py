"""Steps over paged caches, and products with block-quantised weights."""

from dataclasses import replace

import numpy as np
import pytest

import luminal as lm
from luminal import nn
from luminal.ir import caches, dims, interpreter
from luminal.ir.samples import trial_step
from luminal_compiler import Options, compile_program, explain
from luminal_compiler.lowering.plan import Buffer, Move
from luminal_compiler.precision.choice import choose_formats
from luminal_compiler.reference import interpret
from luminal_compiler.tiles import Words
from luminal_executors import shared_cpu
from tests import decoders
from tests.compiler import graphs
from tests.compiler.building import NATIVE, TARGETS, WIDE, assert_matches_interpreter, build, plan
from tests.decoders import step
from tests.selecting import only

KINDS = ("q8", "q4", "q5", "q4k", "q6k")
# Each way to multiply bytes: with VNNI, without it, and spelled out.
BYTES = [x for x in TARGETS if x in (NATIVE, WIDE) or x.name == "AVX2"]


def attention(window=None, heads=4, kv_heads=2):
    """One layer of attention alone, on vectors that the ids pick. The last id's is NaN."""
    graph, table = lm.Graph(), graphs.normal(50, heads + 2 * kv_heads, 24)
    table[-1] = np.nan
    paged = nn.PagedStep(graph, 1024)
    vectors = nn.functional.embedding(paged.ids, graph.constant(table))
    mixed = paged.attend(*vectors.split([heads, kv_heads, kv_heads], 1), 0.3, window)
    nn.functional.embedding(paged.wanted, mixed.flatten(1)).retrieve("logits")
    return graph.program()


def conversation():
    """Chunks of prompts beside single tokens, on pages in no order, one of them shared."""
    a, b = (np.random.default_rng(seed).integers(49, size=400).tolist() for seed in (0, 1))
    pages, fork = [9, 3, 30, 1, 8, 20, 21, 5, 6, 17, 16, 2], a[:32] + b
    return [
        step((a[:70], 70, pages), (b[:1], 1, [0])),
        step((b[:2], 1, [0]), (a[:351], 281, pages), (fork[:40], 8, [9, 4])),
        step((a[:352], 1, pages), (b[:3], 1, [0]), (fork[:41], 1, [9, 4])),
        step((a[:353], 1, pages)) | {"wanted": np.zeros(0, np.int32)},
        step((a[:354], 1, pages)),
    ]


def product(kind, columns=52):
    graph = lm.Graph()
    weight = decoders.random_weight(np.random.default_rng(0), (columns, 512), kind)
    x = graph.input("x", ("rows", 512))
    nn.functional.linear(x, x.wrap(weight.node())).retrieve("y")
    return graph.program(), weight


@pytest.mark.parametrize(
    ("seed", "window", "heads", "kv_heads"), [(0, None, 6, 2), (1, 45, 4, 1), (2, None, 2, 2)]
)
def test_attention_finds_each_sequences_past_in_its_pages(seed, window, heads, kv_heads, tmp_path):
    program = attention(window, heads, kv_heads)
    assert_matches_interpreter(build(program, tmp_path, seed), program, conversation())


def test_a_nan_reaches_neither_a_neighbour_nor_the_next_owner_of_its_page(tmp_path):
    program, clean = attention(), ([1, 2, 3], 3, [0])
    model = build(program, tmp_path, 3).load()
    expected = interpreter.run(program, step(clean))["logits"][0]
    beside = model.run(step(([49] * 20, 20, [1]), clean, ([49] * 20, 20, [2]))).outputs["logits"]
    after = model.run(step(([1, 2, 3], 3, [1]))).outputs["logits"]
    assert np.isnan(beside[0]).all()
    np.testing.assert_allclose([beside[1], after[0]], [expected] * 2, atol=1e-5)


def test_a_step_copies_no_cache_and_stores_no_scores():
    planned = plan(caches.resized(attention(), 1 << 20))
    assert not planned.commits
    assert not any(isinstance(action, Move) for action in planned.actions)
    places = [place for launch, _ in planned.launches() for place in launch.places]
    sizes = {"d0": 8, "d1": 1 << 20, "d2": 8}
    nbytes = (dims.evaluate(x.nbytes, sizes) for x in places if isinstance(x, Buffer))
    assert max(nbytes) < 10_000


@pytest.mark.parametrize("kind", only(["q8", "q5", "q4k"], of=KINDS))
def test_a_quantised_weight_is_multiplied_exactly_and_stays_small(kind, tmp_path):
    program, weight = product(kind, columns=250)
    built = build(program, tmp_path, 0)
    calls = [{"x": graphs.normal(rows, 512)} for rows in (1, 19)]
    assert_matches_interpreter(built, program, calls)
    stored = sum(array.nbytes for array in weight.arrays)
    assert (tmp_path / "weights.bin").stat().st_size < 1.05 * stored


@pytest.mark.parametrize("kind", only(["q8", "q4", "q6k"], of=KINDS))
@pytest.mark.parametrize("target", BYTES, ids=lambda target: target.name)
def test_fast_precision_multiplies_the_codes_as_bytes(kind, target, tmp_path):
    (program, _), inputs = product(kind), {"x": graphs.normal(19, 512)}
    inputs["x"][0] = 0
    words = (Words.INT4, Words.INT7, Words.SIGNED) if target is WIDE else target.words
    target = replace(target, words=words)
    exact = interpreter.run(program, inputs)["y"]
    fast, formats = choose_formats(program, words, [inputs], [{"y": exact}])
    assert formats == ({"int8 by blocks": 1} if words else {})
    built = build(fast, tmp_path, 1, target=target)
    assert_matches_interpreter(built, fast, [inputs])
    nested = [x.innermost.words for k in built.plan.kernels for x in k.steps if x.nested]
    assert [bool(found) for found in nested] == [bool(words)]
    assert (
        np.linalg.norm(built.load().run(inputs).outputs["y"] - exact) < np.linalg.norm(exact) / 50
    )


def test_the_largest_codes_and_inputs_cannot_overflow_a_sum_of_sixteen_bits(tmp_path):
    graph, words = lm.Graph(), (Words.INT4, Words.INT7)
    x = graph.input("x", (1, 128))
    for width in (32, 64):
        codes = np.full((16, 128 // width, width // 2), 255, np.uint8)
        weight = nn.Quantized(codes, np.ones(codes.shape[:2], np.float16))
        nn.functional.linear(x, x.wrap(weight.node())).retrieve(str(width))
    inputs, exact = {"x": -np.ones((1, 128), np.float32)}, np.full((1, 16), -15.0 * 128)
    fast, _ = choose_formats(graph.program(), words, [inputs], [{"32": exact, "64": exact}])
    built = build(fast, tmp_path, 0, target=replace(NATIVE, words=words))
    assert {x.innermost.words for k in built.plan.kernels for x in k.steps if x.nested} == {*words}
    np.testing.assert_allclose([*built.load().run(inputs).outputs.values()], [exact] * 2, 1e-6)


def test_bytes_that_may_be_minus_128_do_not_take_the_instruction_that_cannot_negate_them(tmp_path):
    graph = lm.Graph()
    weight = graph.constant(np.full((64, 32), -128, np.int8))
    (graph.input("x", (5, 64), "int8").int() @ weight.int()).retrieve("y")
    model = build(graph.program(), tmp_path, 0, target=WIDE).load()
    assert (model.run({"x": np.full((5, 64), -128, np.int8)}).outputs["y"] == 64 * 128**2).all()


@pytest.mark.long
def test_a_fast_decoder_keeps_its_stated_divergence_with_half_the_cache(tmp_path):
    program = caches.resized(decoders.decoder("q8"), 100_000)
    artifact = compile_program(program, tmp_path, Options(budget=0, precision="fast"))
    inputs = trial_step(program, seed=5)
    logits = shared_cpu().load(artifact).run(inputs).outputs["logits"]
    expected = interpreter.run(caches.resized(program, 4), inputs)["logits"]
    assert np.abs(logits - expected).max() < 0.1
    assert artifact.manifest["paging"] == {"page_tokens": 32, "pages": 100_000}
    assert artifact.nbytes < 5e6
    cached = sum(state["bytes"] for state in artifact.manifest["states"])
    assert cached == 100_000 * caches.page_bytes(program) // (2 if NATIVE.words else 1)
    assert explain(tmp_path).report.fast.error < 0.001


@pytest.mark.parametrize("kind", ["float32", "q5"])
def test_the_reference_gives_the_same_logits_a_few_columns_at_a_time(kind):
    program = decoders.decoder(kind, vocabulary=2101, width=64, context=128)
    inputs = trial_step(program)
    (outputs,) = interpret(program, [inputs])
    np.testing.assert_allclose(outputs["logits"], interpreter.run(program, inputs)["logits"], 1e-6)
