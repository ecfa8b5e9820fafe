"""The proof of independence: what it accepts, what it must refuse, and that it is never wrong."""

import numpy as np
import pytest

import luminal as lm
from luminal.ir import independence, interpreter, samples, signature
from luminal.ir.independence import Refusal
from tests.random_graphs import random_inputs, random_program, random_sizes
from tests.sdk.ir.batches import assert_batches_safely


def program_of(expression):
    g = lm.Graph()
    x, ids = g.input("x", ("n", "t", 4)), g.input("ids", ("n", "t"), "int64")
    n, t, _ = x.shape
    names = {"g": g, "x": x, "ids": ids, "n": n, "t": t, "lm": lm, "w": np.tri(4, dtype="f")}
    eval(expression, names).retrieve("y")
    return g.program()


def requests(program, *rows):
    return [samples.sample_inputs(program, {"n": n, "t": 3}, seed) for seed, n in enumerate(rows)]


def packed_program(expression):
    g = lm.Graph()
    x, batch = g.input("x", ("tokens", 4)), g.pack("tokens", "rows", longest=8)
    names = {"x": x, "b": batch, "g": g, "lm": lm, "inf": np.inf, "F": lm.nn.functional}
    eval(expression, names).retrieve("y")
    return g.program()


def packed(*lengths):
    x = np.random.default_rng(lengths).standard_normal((sum(lengths), 4), np.float32)
    return {"x": x, "offsets": np.cumsum([0, *lengths], dtype=np.int32)}


@pytest.mark.parametrize(
    "expression",
    [
        "(x.reshape(-1, 4) @ w).reshape(n, -1)",
        "x.transpose(0, 1)",
        "x.transpose(0, 1).reshape(-1, 4)",
        "x.permute(2, 0, 1).reshape(-1).reshape(2, 2, n, t).sum(1)",
        "(x @ x.mT).softmax(-1) @ x / t",
        "x.gather(2, (ids % 4).unsqueeze(2))",
        "x[g.arange(n), ids[:, 0] % 3]",
        "x.flatten(0, 1)[g.arange(n).unsqueeze(1) * t + g.arange(t)]",
        "g.zeros((n, 4)).scatter_add(1, ids % 4, x[..., 0])",
        "x.cumsum(1).sort(2).values",
        "g.ones((n, 2))",
        "g.constant(w) * t",
    ],
)
def test_rows_that_stay_apart_get_their_own_results_from_a_batch(expression):
    program = program_of(expression)
    assert independence.prove(program).rows.name == "n"
    assert_batches_safely(program, requests(program, 2, 1, 3))


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("x - x.mean(0)", "the sum_reduce of float32[n, t, 4] works across the batch"),
        ("x.flip(0)", "batch"),
        ("x[1:]", "batch"),
        ("lm.cat([x, x])", "batch"),
        ("x.sort(0).values", "batch"),
        ("x.cumsum(0)", "batch"),
        ("g.scan(n, lambda step, y: y * 2, x)[0]", "more steps in a larger batch"),
        ("x / n", "reads the size of the batch"),
        ("x + g.arange(n).reshape(n, 1, 1)", "position in the batch"),
        ("g.arange(n)", "position in the batch"),
        ("x + x.reshape(t, n, 4).transpose(0, 1)", "spreads a row over other rows"),
        ("x.flatten(1) @ x.flatten(1).T", "pairs the elements of different rows"),
        ("x[ids[:, 0]]", "batch"),
        ("x.index_select(0, ids[:, 0])", "may index into other rows"),
        ("x.flatten().index_select(0, g.arange(n) * t)", "may index into other rows"),
        ("x.flatten(0, 1).index_select(0, g.arange(n) * t + ids[:, 0].clamp(0, t))", "other rows"),
        ("g.zeros((9, 4)).index_add(0, ids[:, 0], x[:, 0])", "works across the batch"),
    ],
)
def test_rows_that_meet_are_refused_with_the_reason(expression, reason):
    # The length is not a way out: the second term mixes along it.
    program = program_of(f"(({expression}).retrieve('z'), x.sum(1))[1]")
    assert reason in independence.prove(program).reason


def test_state_and_fixed_shapes_rule_batching_out():
    fixed, stateful = lm.Graph(), lm.Graph()
    fixed.input("x", (4,)).retrieve()
    (stateful.input("x", ("n",)) + stateful.state("s", 0.0)).retrieve()
    assert "No input has a dynamic size" in independence.prove(fixed.program()).reason
    assert "keeps state" in independence.prove(stateful.program()).reason


def test_an_input_that_all_rows_share_rules_batching_out():
    g = lm.Graph()
    (g.input("x", ("n",)) * g.input("gain", ())).retrieve()
    assert (
        "'gain', of shape [], lacks a single batch axis" in independence.prove(g.program()).reason
    )


def test_requests_merge_only_within_the_range_and_with_equal_other_sizes():
    g = lm.Graph()
    x = g.input("x", (lm.dim("n", 1, 8), "t")).retrieve()
    g.require(6 - x.shape[0], "too many rows")
    batching = independence.prove(g.program())
    assert batching.fits([{"n": 3, "t": 2}, {"n": 3, "t": 2}])
    assert not batching.fits([{"n": 3, "t": 2}, {"n": 3, "t": 5}])
    assert not batching.fits([{"n": 3, "t": 2}, {"n": 4, "t": 2}])
    assert not batching.fits([{"n": 5, "t": 2}, {"n": 4, "t": 2}])


@pytest.mark.parametrize(
    "expression",
    [
        "x * b.positions.unsqueeze(1)",
        "F.scaled_dot_product_attention(x, x, x, b.same_sequence)",
        "b.members.float() @ x / b.lengths.unsqueeze(1)",
        "x.index_select(0, b.starts)",
    ],
)
def test_packed_sequences_that_a_mask_keeps_apart_are_batched(expression):
    assert_batches_safely(packed_program(expression), [packed(3, 1), packed(8), packed(2, 2, 5)])


@pytest.mark.parametrize(
    "expression",
    [
        "F.scaled_dot_product_attention(x, x, x)",
        "F.scaled_dot_product_attention(x, x, x, ~b.same_sequence)",
        "lm.where(b.same_sequence, x @ x.T, -1e4).softmax(1) @ x",
        "x * g.arange(x.shape[0]).unsqueeze(1)",
        "x.index_select(0, b.starts + 1)",
        "b.starts",
        "g.inputs['offsets']",
    ],
)
def test_packed_sequences_that_can_see_each_other_are_refused(expression):
    assert isinstance(independence.prove(packed_program(expression)), Refusal)


def test_one_row_of_a_batch_is_that_row_alone_and_its_work_is_its_tokens():
    program, inputs = packed_program("b.members.float() @ x"), packed(3, 2, 4)
    batching = independence.prove(program)
    row, outputs = batching.take(inputs, interpreter.run(program, inputs), 1)
    np.testing.assert_array_equal(row["x"], inputs["x"][3:5])
    np.testing.assert_allclose(outputs["y"], [inputs["x"][3:5].sum(0)], 1e-6)
    assert batching.work(signature.bind(program, row)) == 2


def check_random_programs(seeds):
    """How many were proved and then borne out."""
    checked = 0
    for seed in seeds:
        program = random_program(seed)
        if isinstance(batching := independence.prove(program), Refusal):
            continue
        rows = batching.rows
        sizes = [random_sizes(program, seed) | {rows.name: n} for n in (2, 3)]
        if batching.fits(sizes) and not any(signature.broken_guard(program, s) for s in sizes):
            assert_batches_safely(
                program, [random_inputs(program, i, s) for i, s in enumerate(sizes)]
            )
            checked += 1
    return checked


def test_no_random_program_is_proved_wrongly():
    assert check_random_programs(range(500)) > 25


@pytest.mark.long
def test_none_of_many_random_programs_is_proved_wrongly():
    assert check_random_programs(range(500, 10_000)) > 500
