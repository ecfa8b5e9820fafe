"""What cannot be built, what a call must look like, and made-up calls that do."""

import numpy as np
import pytest

import luminal as lm
from luminal.ir import interpreter, samples, signature
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Loop
from luminal.ir.ops import Op
from luminal.ir.program import Program, State

N, F32, I64 = lm.dim("n", 0, 100), DType.FLOAT32, DType.INT64
X, ROWS, INDEX = p.input("x", (2, 3), F32), p.input("rows", (N, 3), F32), p.input("i", (2,), I64)
STEP, CARRIED = p.parameter(0, (), I64), p.parameter(1, (2, 3), F32)


@pytest.mark.parametrize(
    ("build", "fault"),
    [
        (lambda: p.reshape(X, (7,)), r"\[2, 3\] cannot be reshaped to \[7\]"),
        (lambda: p.reshape(ROWS, (N, 4)), r"\[n, 3\] cannot be reshaped to \[n, 4\]"),
        (lambda: p.reshape(X, (-2, -3)), "negative size"),
        (lambda: p.permute(X, (0, 0)), "not an order"),
        (lambda: p.expand(X, (4, 3)), "only a 1 may grow"),
        (lambda: p.slice(X, 1, 2, 2), "leaves axis 1"),
        (lambda: p.slice(X, 1, 0, 2, -1), "leaves axis 1"),
        (lambda: p.slice(X, 1, 0, 1, 0), "non-zero"),
        (lambda: p.pad(X, 0, -1, 2), "padding -1 is negative"),
        (lambda: p.window(X, 1, 6), "negative size"),
        (lambda: p.full((2**30, 2**30), 0, F32), "too many elements"),
        (lambda: p.full((1,) * 17, 0, F32), "limit is 16"),
        (lambda: p.iota(3, 2**31 - 2, dtype=DType.INT32), "int32 cannot hold"),
        (lambda: p.elementwise(Op.ADD, X, ROWS), "one shape"),
        (lambda: p.elementwise(Op.ADD, X, p.cast(X, I64)), "one dtype"),
        (lambda: p.elementwise(Op.EXP, INDEX), "does not take int64"),
        (lambda: p.select(X, X, X), "bool condition"),
        (lambda: p.reduce(Op.SUM_REDUCE, X, [1, 1]), "twice"),
        (lambda: p.reduce(Op.SUM_REDUCE, X, [2]), "no axis 2"),
        (lambda: p.gather(X, [X]), "integer indices"),
        (lambda: p.scatter(X, ROWS, [INDEX]), r"needs updates of \[2, 3\]"),
        (lambda: p.scan(Loop(2, 1, (STEP, CARRIED), (STEP,)), [X]), "must be alike"),
        (lambda: p.scan(Loop(2, 1, (STEP, CARRIED), (X,)), [X]), "and no input"),
        (lambda: Program({"x": X}, {}), "no output"),
        (lambda: Program({}, {"y": X}), "does not declare it"),
        (lambda: Program({"x": X}, {"y": p.iota(N)}), "No input shows dimension 'n'"),
        (lambda: Program({"x": X}, {"y": X}, requirements={N - 1: "?"}), "No input shows"),
        (lambda: Program({"rows": ROWS}, {"y": p.iota(lm.dim("n"))}), "two ranges"),
        (lambda: Program({}, {}, {"x": State(X, np.zeros(2, "f"), X)}), "all three must be alike"),
    ],
)
def test_an_ill_formed_graph_cannot_be_built(build, fault):
    with pytest.raises(lm.GraphError, match=fault):
        build()


def test_nodes_that_are_built_alike_are_one_but_the_zeros_stay_apart():
    assert p.elementwise(Op.EXP, X) is p.elementwise(Op.EXP, p.input("x", (2, 3), F32))
    assert p.full((), float("nan"), F32) is p.full((), float("nan"), F32)
    assert p.full((), 0.0, F32) is not p.full((), -0.0, F32)


def paired():
    """It takes an even number of rows, at least four, and one more edge than rows."""
    inputs = {"rows": ROWS, "edges": p.input("edges", (N + 1,), F32)}
    return Program(inputs, {"y": p.reshape(ROWS, (N // 2, 6))}, requirements={N - 4: "too few"})


def call(rows, edges):
    return {"rows": np.zeros((rows, 3), "f"), "edges": np.zeros(edges, "f")}


def test_a_call_shows_its_sizes():
    assert signature.bind(paired(), call(6, 7)) == {"n": 6}


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [
        (call(6, 6), r"'edges' has the shape \[6\]; it must be \[n \+ 1\], which is \[7\]"),
        (call(5, 6), r"n = 5: \[n, 3\] cannot be reshaped"),
        (call(2, 3), "n = 2: too few"),
        (call(102, 103), r"within 0\.\.100"),
        (call(6, (7, 1)), r"'edges' has the shape \[7, 1\]"),
        (call(6, 7) | {"edges": np.zeros(7)}, "float64; convert it to float32"),
        (call(6, 7) | {"edges": [0.0] * 7}, "is a list"),
        (call(6, 7) | {"other": np.zeros(1)}, "Unknown input 'other'"),
        ({}, "'rows' is missing"),
    ],
)
def test_a_call_that_does_not_fit_is_told_why(inputs, fault):
    with pytest.raises(lm.InputError, match=fault):
        signature.bind(paired(), inputs)


@pytest.mark.parametrize(
    ("offsets", "fault"),
    [
        ([1, 3, 5], "from 0"),
        ([0, 2, 4], "tokens, 5"),
        ([0, 0, 5], "rise"),
        ([0, 1, 5], "limit is 3"),
    ],
)
def test_offsets_must_cut_the_tokens_into_sequences(offsets, fault):
    graph = lm.Graph()
    graph.input("ids", ("tokens",), "int32").retrieve()
    graph.pack("tokens", "rows", longest=3)
    with pytest.raises(lm.InputError, match=fault):
        signature.bind(graph.program(), {"ids": np.zeros(5, "i"), "offsets": np.int32(offsets)})


def test_the_signature_shows_sizes_as_text_with_their_ranges():
    described = signature.describe(paired())
    assert described["inputs"][1] == {"name": "edges", "dtype": "float32", "shape": ["n + 1"]}
    assert described["sizes"] == {"n": {"min": 0, "max": 100}}


@pytest.mark.parametrize(("wanted", "fitting"), [(1, {4}), (7, {6, 8}), (50, {50}), (999, {100})])
def test_made_up_sizes_are_the_nearest_that_fit(wanted, fitting):
    assert samples.fit_sizes(paired(), {"n": wanted})["n"] in fitting


def test_made_up_ids_use_their_whole_table_and_stay_within_it():
    graph = lm.Graph()
    lm.nn.functional.embedding(graph.input("ids", ("n",), "int64"), graph.eye(40)).retrieve("y")
    inputs = samples.sample_inputs(graph.program(), {"n": 1000})
    assert interpreter.run(graph.program(), inputs)["y"].sum(0).all()
