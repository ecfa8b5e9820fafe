"""Deep products of transposed operands, which a CPU sums a chunk at a time."""

import random
import sys

import numpy as np
import pytest

import luminal as lm
from luminal import nn
from tests.compiler.building import TARGETS, assert_matches_interpreter, build, plan
from tests.compiler.graphs import normal
from tests.compiler.test_sanitizer import SANITIZED, assert_clean_and_right
from tests.selecting import only


def product(graph):
    """Both sizes of its depth vary, and no length is a multiple of a vector's."""
    a, b = (graph.input(name, ("batch", "rows", n)) for name, n in (("a", 37), ("b", 53)))
    (a.flatten(0, 1).transpose(0, 1) @ b.flatten(0, 1)).tanh().retrieve("y")
    sizes = ((3, 101), (1, 1), (2, 64))
    return [{"a": normal(*n, 37) / 9, "b": normal(*n, 53)} for n in sizes]


def update(graph):
    """The optimiser's several results share the product's kernel."""
    net = nn.Sequential(nn.Linear(44, 35), nn.Tanh(), nn.Linear(35, 44))
    net.reset_parameters(seed=0)
    learner, x = lm.optim.trainable(graph, net), graph.input("x", ("rows", 44))
    lm.optim.AdamW(learner, 0.01, eps=1e-3).step(learner(x).tanh().square().mean().retrieve("loss"))
    return [{"x": normal(n, 44)} for n in (300, 1, 129, 7)]


def heads(graph):
    a, b = (graph.input(name, (70, 3, n)) for name, n in (("a", 20), ("b", 33)))
    (a.permute(1, 2, 0) @ b.transpose(0, 1)).retrieve("y")
    return [{"a": normal(70, 3, 20), "b": normal(70, 3, 33)}]


def convolution(graph):
    first, second = nn.Conv2d(3, 18, 1), nn.Conv2d(18, 20, 3, padding=1)
    net = nn.Sequential(first, nn.Tanh(), second, nn.Tanh())
    net.reset_parameters(seed=0)
    learner, x = lm.optim.trainable(graph, net), graph.input("x", (3, 3, 7, 9))
    lm.optim.SGD(learner, 0.5).step(learner(x).square().mean().retrieve("loss"))
    return [{"x": normal(3, 3, 7, 9)}] * 3


@pytest.fixture
def however_small(monkeypatch):
    for name in ("_DEEP", "_LARGE"):
        monkeypatch.setattr(f"luminal_compiler.lowering.chunks.{name}", 2)


@pytest.fixture(params=[product, update, heads, convolution])
def case(request, however_small):
    calls = request.param(graph := lm.Graph())
    return graph.program(), calls


def is_chunked(planned):
    return any(kernel.in_chunks for kernel in planned.kernels)


@pytest.mark.parametrize("seed", only([0], of=range(4 * len(TARGETS))))
def test_any_schedule_gives_the_interpreters_results(case, seed, tmp_path):
    program, calls = case
    built = build(program, tmp_path, seed, target=TARGETS[seed % len(TARGETS)])
    assert is_chunked(built.plan)
    assert_matches_interpreter(built, program, calls)


@pytest.mark.parametrize("seed", only(range(2), of=range(60)))
def test_any_dtype_and_size_gives_the_interpreters_results(seed, however_small, tmp_path):
    rng, graph = random.Random(seed), lm.Graph()
    dtype = ("float32", "float64", "int32", "int64")[seed % 4]
    depth, rows, columns = ("n" if n == seed % 3 else rng.randint(17, 70) for n in range(3))
    shapes = {"a": (depth, rows), "b": (depth, columns), "bias": (columns,)}
    a, b, bias = (graph.input(name, shape, dtype) for name, shape in shapes.items())
    (a.flip(0).transpose(0, 1) @ b + bias).retrieve("y")
    program, data, calls = graph.program(), np.random.default_rng(seed), []
    for size in (131, 0, 1, 9):
        bound = {name: [size if n == "n" else n for n in shape] for name, shape in shapes.items()}
        calls.append({x: data.integers(-3, 4, shape).astype(dtype) for x, shape in bound.items()})
    built = build(program, tmp_path, seed, target=TARGETS[seed // 4 % len(TARGETS)])
    assert is_chunked(built.plan)
    assert_matches_interpreter(built, program, calls)


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's libasan.so")
@pytest.mark.parametrize("seed", range(3))
def test_the_copies_stay_within_their_memory(case, seed, tmp_path):
    program, calls = case
    assert_clean_and_right(build(program, tmp_path, seed, **SANITIZED), program, calls)


@pytest.mark.parametrize(
    ("depth", "rows", "columns", "chunked"),
    [(1024, 256, 256, True), (64, 2048, 2048, False), (256, 64, 64, False), (4096, 4, 512, False)],
)
def test_only_a_deep_large_and_wide_product_is_worth_copies(depth, rows, columns, chunked):
    graph = lm.Graph()
    a, b = graph.input("a", (depth, rows)), graph.input("b", (depth, columns))
    (a.transpose(0, 1) @ b).retrieve("y")
    assert is_chunked(plan(graph.program())) == chunked
