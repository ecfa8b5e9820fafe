"""Tiny graphs that ask for too much. Each is compiled in a process short of memory and time."""

import resource
import subprocess
import sys

import numpy as np
import pytest

import luminal as lm


def looped(g, x):
    return x + g.scan(10**12, lambda _, value: (value * 2 + 1, value), g.zeros((1,)))[0]


GREEDY = {
    "output": (lambda g, x: x.expand(10**12) + 1, "takes 4,000.0 GB even in its smallest call"),
    "sum": (lambda g, x: (x + g.arange(10**15)).sum(), "5,000,000,000,000,001 operations"),
    "fold": (lambda g, x: x + g.arange(10**12).float().sin().sum(), "takes 8,000.0 GB"),
    "endless fold": (
        lambda g, x: x + (g.arange(10**6)[:, None] * g.arange(10**6)).float().cos().sum(),
        "reduces 1,000,000,000,000 elements that depend on no input",
    ),
    "loop": (looped, "The graph's loops compute 5,000,000,000,"),
    "over the cap": (lambda g, x: x + g.arange(5 * 10**8).float(), "Compiling ran out of memory"),
}


def refusals():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for build, _ in GREEDY.values():
        g = lm.Graph()
        build(g, g.input("x", (1,))).retrieve("y")
        try:
            lm.compile(g, budget=0)
        except lm.CompileError as error:
            print(error)


def test_a_tiny_graph_that_asks_for_too_much_is_refused():
    script = f"from {__name__} import refusals; refusals()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, (_, cause) in zip(done.stdout.splitlines(), GREEDY.values(), strict=True):
        assert cause in line


def test_sizes_that_overflow_only_when_added_up_are_refused():
    g = lm.Graph()
    x = g.input("x", ("n",))
    block = x.expand(x.shape * 5)
    for _ in range(12):
        block = block.transpose(0, 4) + block
    block.amax().retrieve("y")
    model = lm.compile(g, budget=0)
    assert model({"x": np.ones(2, np.float32)})["y"] == 2**12
    with pytest.raises(lm.InputError, match="together have too many elements"):
        model({"x": np.ones(2300, np.float32)})
