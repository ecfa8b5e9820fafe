"""One-pass attention follows from general rules, whatever its spelling."""

import numpy as np
import pytest

import luminal as lm
from luminal import nn
from luminal_compiler import Options, compile_program
from luminal_compiler.lowering.arena import share_slots
from luminal_compiler.rewriting.egraph import RULES
from luminal_executors import BadInputError, CpuDevice
from tests.compiler import graphs
from tests.compiler.building import (
    NATIVE,
    WIDE,
    assert_matches_interpreter,
    build,
    plan,
    rules_used,
)
from tests.selecting import only

LONG = 16_384


@pytest.mark.parametrize("mask", only(["window", "added", "filled strictly"], of=graphs.MASKS))
def test_every_variant_is_one_kernel_in_one_pass_and_right(mask, tmp_path):
    program, seed = graphs.attention(mask), len(mask)
    built = build(program, tmp_path, seed, target=WIDE if mask == "alibi" else NATIVE)
    (kernel,) = built.plan.kernels
    assert kernel.stream is not None
    assert bool(kernel.bounds) == (mask not in ("plain", "capped"))
    assert_matches_interpreter(built, program, map(graphs.attention_inputs, (1, 17, 100, 613)))


def run_long(program, folder, spare, rules=RULES):
    """With `spare` bytes beside its inputs and its output. The score matrix would take 1 GB."""
    artifact = compile_program(program, folder, Options(budget=0, threads=2, rules=rules))
    inputs = graphs.attention_inputs(LONG, heads=1)
    model = CpuDevice(2, call_bytes=inputs["v"].nbytes + spare).load(artifact)
    return inputs, model.run(inputs).outputs["y"]


def test_long_attention_needs_no_working_memory_that_grows_with_its_length(tmp_path):
    inputs, y = run_long(graphs.attention("window", heads=1), tmp_path, 512 << 10)
    q, k, v = (inputs[name][0].astype(np.float64) for name in "qkv")
    weights = np.exp(k[-45:] @ q[-1] / np.sqrt(20))
    np.testing.assert_allclose(y[0, -1], weights @ v[-45:] / weights.sum(), atol=1e-5)


def test_without_the_one_pass_rule_it_does(tmp_path):
    rules = tuple(rule for rule in RULES if rule != "one_pass")
    with pytest.raises(BadInputError, match="GB of memory"):
        run_long(graphs.attention("window", heads=1), tmp_path, 512 << 10, rules)


def test_weights_that_are_rounded_before_their_contraction_are_kept_a_few_rows_at_a_time():
    graph = lm.Graph()
    q, k, v = (graph.input(name, (4, LONG, 20), "bfloat16") for name in "qkv")
    ((q @ k.mT).softmax(-1) @ v).retrieve("y")
    assert share_slots(plan(graph.bundle().main)) == []


def test_attention_over_no_keys_is_zero():
    graph = lm.Graph()
    q, k = graph.input("q", (3, 8)), graph.input("k", ("keys", 8))
    ((q @ k.mT).softmax(-1) @ k).retrieve("y")
    inputs = {"q": graphs.normal(3, 8), "k": graphs.normal(0, 8)}
    np.testing.assert_array_equal(lm.compile(graph, budget=0)(inputs)["y"], np.zeros((3, 8)))


def spelled(spelling):
    graph = lm.Graph()
    q, k, v = (graph.input(name, (2, "length", 20)) for name in "qkv")
    spelling(q, k, v).retrieve("y")
    return graph.bundle().main


def in_base_two(q, k, v):
    scores = q @ k.mT
    weights = ((scores - scores.amax(-1, keepdim=True)) * 0.3).exp2()
    return (weights @ v) / weights.sum(-1, keepdim=True)


def as_exported(q, k, v):
    """The first row is masked whole."""
    places = q.graph.arange(q.shape[1])
    weights = (q @ k.mT).masked_fill(places[None, :] >= places[:, None], -np.inf).softmax(-1)
    return lm.where(weights.isnan(), 0, weights) @ v


SPELLINGS = {
    "exported": as_exported,
    "library": lambda q, k, v: nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    "softmax": lambda q, k, v: ((q * 0.2) @ k.mT).softmax(-1) @ v,
    "einsum": lambda q, k, v: lm.einsum(
        "hkq,hkd->hqd", lm.einsum("hqd,hkd->hkq", q, k).softmax(1), v
    ),
    "base two": in_base_two,
    "logsumexp": lambda q, k, v: (q @ k.mT).logsumexp(-1),
}


@pytest.mark.parametrize("name", only(["exported", "library", "logsumexp"], of=SPELLINGS))
def test_other_spellings_run_in_one_pass_too(name, tmp_path):
    program = spelled(SPELLINGS[name])
    built = build(program, tmp_path, 1)
    assert "one pass" in rules_used(built.plan)
    assert_matches_interpreter(built, program, map(graphs.attention_inputs, (3, 300)))


def test_a_sum_that_does_not_scale_with_the_maximum_waits_for_it():
    def squashed(q, k, v):
        scores = q @ k.mT
        return (scores - scores.amax(-1, keepdim=True)).tanh() @ v

    assert "one pass" not in rules_used(plan(spelled(squashed)))


def test_scores_that_would_overflow_a_plain_exponential_are_safe(tmp_path):
    program = graphs.attention("plain")
    inputs = graphs.attention_inputs(600)
    inputs["q"] = np.ones_like(inputs["q"])
    inputs["k"] = np.broadcast_to(
        np.arange(600, dtype=np.float32)[:, None] * 50, (2, 600, 20)
    ).copy()
    y = build(program, tmp_path, 2).load().run(inputs).outputs["y"]
    np.testing.assert_allclose(y, np.broadcast_to(inputs["v"][:, -1:], y.shape), atol=1e-6)
