"""Each rule fires where it should, and keeps the results for generated shapes and dtypes."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import luminal as lm
from luminal import nn
from luminal.ir.samples import sample_inputs
from luminal_compiler.lowering.plan import Buffer
from luminal_compiler.rewriting.egraph import RULES
from tests.compiler import graphs
from tests.compiler.building import assert_matches_interpreter, build, plan, rules_used
from tests.selecting import only

SIZE = st.integers(2, 40)
FLOAT = st.sampled_from(["float32", "float64"])
NUMBER = st.sampled_from(["float32", "float64", "int32", "uint8", "int64"])
generated = settings(max_examples=4, deadline=None, derandomize=True, database=None)


def holds(graph, rule, seed, **planning):
    program = graph.bundle().main
    with tempfile.TemporaryDirectory() as folder:
        built = build(program, Path(folder), seed, **planning)
        assert_matches_interpreter(built, program, [sample_inputs(program, {}, seed)])
    assert rule is None or rule in rules_used(built.plan)
    return built.plan


@generated
@given(SIZE, SIZE, SIZE, NUMBER)
def test_a_sum_of_products_is_a_contraction(m, k, n, dtype):
    graph = lm.Graph()
    a, b = graph.input("a", (m, k, 1), dtype), graph.input("b", (k, n), dtype)
    (a * b).sum(1, dtype=dtype).retrieve("y")
    holds(graph, "contraction", m)


@generated
@given(SIZE, SIZE, NUMBER)
def test_an_invariant_factor_leaves_its_sum(m, k, dtype):
    graph = lm.Graph()
    x, factor = graph.input("x", (m, k), dtype), graph.input("factor", (m, 1), dtype)
    (x * factor).sum(1, dtype=dtype).retrieve("y")
    holds(graph, "hoisting", m)


def test_a_half_precision_factor_stays_since_the_sum_alone_could_overflow():
    graph = lm.Graph()
    x, factor = graph.input("x", (1, 64), "float16"), graph.input("factor", (1, 1), "float16")
    (x * factor).sum(1).retrieve("y")
    inputs = {
        "x": np.full((1, 64), 2**15, np.float16),
        "factor": np.full((1, 1), 2**-10, np.float16),
    }
    assert lm.compile(graph, budget=0)(inputs)["y"] == [2048]


def test_an_integer_division_stays_within_its_sum():
    graph = lm.Graph()
    graph.input("x", (40,), "int32").div(3, rounding_mode="trunc").sum().retrieve("y")
    assert lm.compile(graph, budget=0)({"x": np.full(40, 2, np.int32)})["y"] == 0


def normalised_convolution(channels, filters, side):
    graph = lm.Graph()
    x = graph.input("x", (1, channels, side, side))
    y = nn.functional.conv2d(x, graphs.weight(graph, filters, channels, 3, 3), padding=1)
    mean, spread, scale, shift = (graphs.weight(graph, filters, seed=seed) for seed in range(4))
    nn.functional.batch_norm(y, mean, spread * spread + 0.5, scale, shift).relu().retrieve("y")
    return graph


@generated
@given(st.integers(2, 9), SIZE, st.integers(3, 9))
def test_a_batch_norm_folds_into_the_weight_and_one_bias(channels, filters, side):
    planned = holds(normalised_convolution(channels, filters, side), "folding into weights", side)
    assert sum(memory.constant for kernel in planned.kernels for memory in kernel.memories) == 2


@generated
@given(SIZE, SIZE, st.integers(-5, 45), FLOAT, st.booleans())
def test_a_mask_becomes_bounds_also_when_they_are_data(m, k, shift, dtype, largest):
    graph = lm.Graph()
    x, lengths = graph.input("x", (m, k), dtype), graph.input("lengths", (m, 1), "int32")
    mask = (graph.arange(k) < lengths * 4) & (graph.arange(k) >= graph.arange(m)[:, None] - shift)
    reduced = lm.where(mask, x, -math.inf).amax(1) if largest else lm.where(mask, x, 0).sum(1)
    reduced.retrieve("y")
    holds(graph, "masks as bounds", m)


def test_a_mask_whose_value_is_not_the_identity_skips_nothing():
    graph = lm.Graph()
    lm.where(graph.arange(30) < 7, graph.input("x", (4, 30)), 1.0).sum(1).retrieve("y")
    assert "masks as bounds" not in rules_used(holds(graph, None, 0))


@generated
@given(st.integers(2, 9), st.integers(513, 2000), st.floats(0.1, 4), FLOAT)
def test_a_sum_that_scales_with_a_maximum_shares_its_pass(m, k, rate, dtype):
    graph = lm.Graph()
    x, g = graph.input("x", (m, k), dtype).sin() * 9, graph.input("g", (k, 3), dtype)
    (((x - x.amax(1, keepdim=True)) * rate).exp() @ g / k).retrieve("y")
    holds(graph, "one pass", m)


@generated
@given(SIZE, SIZE, SIZE)
def test_sibling_contractions_are_one_launch(m, k, n):
    graph = lm.Graph()
    x = graph.input("x", (m, k))
    for seed in range(3):
        (x @ graphs.weight(graph, n, k, seed=seed).mT).retrieve(f"y{seed}")
    assert len(holds(graph, "siblings", m).actions) == 1


def test_contractions_that_feed_each_other_are_not_siblings():
    graph = lm.Graph()
    x = graph.input("x", (40, 40))
    for seed in range(3):
        x = x @ graphs.weight(graph, 40, 40, seed=seed)
    x.retrieve("y")
    assert "siblings" not in rules_used(holds(graph, None, 0))


@generated
@given(SIZE, SIZE, SIZE, st.sampled_from(["float32", "float64", "float16", "bfloat16"]))
def test_an_epilogue_runs_within_its_contraction(m, k, n, dtype):
    graph = lm.Graph()
    a, b = graph.input("a", (m, k), dtype), graph.input("b", (k, n), dtype)
    (a @ b + 1).tanh().retrieve("y")
    assert len(holds(graph, "epilogue fusion", m).actions) == 1


@generated
@given(st.integers(4, 40), SIZE, FLOAT)
def test_a_norm_is_one_kernel(m, k, dtype):
    graph = lm.Graph()
    nn.functional.layer_norm(graph.input("x", (m, k + 8), dtype), (k + 8,)).retrieve("y")
    assert len(holds(graph, "tile fusion", m).actions) == 1


def everything():
    graph = lm.Graph()
    x = graph.input("x", (21, 24))
    y = (x @ graphs.weight(graph, 24, 24) + graphs.weight(graph, 24)) * graphs.weight(
        graph, 24, seed=1
    )
    causal = graph.arange(21)[None, :] <= graph.arange(21)[:, None]
    (lm.where(causal, (y * 0.1) @ x.mT, -math.inf).softmax(-1) @ x).retrieve("y")
    return graph


@pytest.mark.long
def test_all_extractions_of_an_e_graph_agree():
    program, distinct = everything().bundle().main, {}
    for seed in range(40):
        distinct.setdefault(tuple(plan(program, extraction=seed).kernels), seed)
    assert len(distinct) >= 8
    for seed in distinct.values():
        holds(everything(), None, 0, extraction=seed)


@pytest.mark.parametrize("left_out", only(["all"], of=[*RULES, "all"]))
def test_results_do_not_depend_on_any_rule(left_out):
    rules = tuple(rule for rule in RULES if left_out not in (rule, "all"))
    holds(everything(), None, 0, rules=rules)


def test_convolutions_keep_their_channels_innermost_and_copy_no_patches():
    graph = lm.Graph()
    x = graph.input("x", (1, 32, 12, 12))
    for seed in range(3):
        x = nn.functional.conv2d(x, graphs.weight(graph, 32, 32, 3, 3, seed=seed), padding=1).relu()
    x.mean((2, 3)).retrieve("y")
    planned = holds(graph, "contraction", 0, reach=0)
    buffers = {
        place for action in planned.actions for place in action.places if isinstance(place, Buffer)
    }
    assert max(buffer.nbytes for buffer in buffers) == 32 * 14 * 14 * 4
    dots = [step for kernel in planned.kernels for step in kernel.steps if step.is_dot]
    assert {step.vector.high + 1 for step in dots} == {32}
    assert not [x for kernel in planned.kernels for x in kernel.memories if x.size is not None]


def test_repeated_blocks_are_compiled_once():
    counts = [len(plan(graphs.feed_forward(layers=n).bundle().main).kernels) for n in (2, 12)]
    assert counts[0] == counts[1] <= 3


@generated
@given(st.integers(2, 9), st.integers(0, 2), st.integers(1, 3))
def test_what_is_padded_for_a_window_is_stored_with_its_margins(side, top, left):
    graph = lm.Graph()
    x = nn.functional.conv2d(
        graph.input("x", (2, 3, side, side)), graphs.weight(graph, 20, 3, 1, 1)
    )
    y = nn.functional.conv2d(x, graphs.weight(graph, 20, 20, 2, 3), padding=(top, left))
    (y.mean((2, 3)) + x.amax((2, 3))).retrieve("y")
    planned = holds(graph, None, side, reach=0)
    plain = [step for kernel in planned.kernels for step in kernel.steps if not step.reduce]
    assert [step.value.arg for step in plain] == [0] * (4 if top else 2)


@generated
@given(st.lists(st.integers(3, 30), min_size=2, max_size=5), NUMBER)
def test_a_large_concatenation_is_plain_copies(widths, dtype):
    graph = lm.Graph()
    parts = [graph.input(f"x{n}", (8000, width), dtype) for n, width in enumerate(widths)]
    lm.cat(parts, 1).retrieve("y")
    launches = [launch for launch, _ in holds(graph, None, 0).launches()]
    assert [step.value.op for x in launches for step in x.kernel.steps] == ["load"] * len(widths)
