"""What convolutional networks need beside their contractions: joins, lines and sigmoids."""

import numpy as np
import pytest

import luminal as lm
from luminal import nn
from luminal.ir.samples import sample_inputs
from tests.compiler import graphs
from tests.compiler.building import assert_matches_interpreter, build


def conv(x, filters, side=1, seed=0):
    weight = graphs.weight(x.graph, filters, x.shape[1], side, side, seed=seed)
    return nn.functional.silu(nn.functional.conv2d(x, weight, padding=side // 2))


def checked(graph, folder, seed=0, sizes=None):
    program = graph.bundle().main
    built = build(program, folder, seed, reach=0)
    assert_matches_interpreter(built, program, [sample_inputs(program, sizes or {})])
    return [step for kernel in built.plan.kernels for step in kernel.steps]


@pytest.mark.parametrize(
    ("parts", "copies"),
    [("a, b, c", 0), ("c, a, b", 0), ("b, a, c", 2), ("a, c", 1), ("c, y, c", 1)],
)
def test_what_is_joined_whole_is_stored_in_its_place(parts, copies, tmp_path):
    graph = lm.Graph()
    y = conv(graph.input("x", (1, 3, 30, 30)), 32)
    a, b = y.chunk(2, 1)
    named = {"y": y, "a": a, "b": b, "c": b + conv(b, 16)}
    conv(lm.cat([named[name] for name in parts.split(", ")], 1), 16).mean((2, 3)).retrieve("y")
    assert sum(step.reduce is None for step in checked(graph, tmp_path)) == copies


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 2, 3))])
def test_blocks_are_right_within_the_lines_of_an_image_and_across_them(seed, tmp_path):
    graph = lm.Graph()
    x = graph.input("x", (lm.dim("batch", 1, 3), 3, 7, 20))
    conv(conv(x, 16, 3), 32, 3).mean(1).retrieve("y")
    checked(graph, tmp_path, seed, {"batch": 3})


def test_a_sigmoid_keeps_its_digits_until_it_underflows():
    x = np.concatenate([np.linspace(-87, 87, 100_001), [-1e30, 1e30, -np.inf, np.inf, np.nan]])
    graph, x = lm.Graph(), x.astype(np.float32)
    graph.input("x", x.shape).sigmoid().retrieve("y")
    expected = np.exp(-np.logaddexp(0, -x[:-1].astype(np.float64)))
    found = lm.compile(graph, budget=0)({"x": x})["y"]
    np.testing.assert_allclose(found, [*expected, np.nan], rtol=6e-7)
