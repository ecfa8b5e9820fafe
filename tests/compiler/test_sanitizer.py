"""Generated code touches no memory but its own, by AddressSanitizer's account."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import luminal as lm
from luminal.ir import interpreter
from luminal.ir.samples import sample_inputs
from luminal_compiler.cpu.ranges import Ranges
from tests.bounded import assert_close
from tests.compiler import graphs
from tests.compiler.building import NATIVE, THREADS, WIDE, build
from tests.compiler.test_steps import attention, conversation
from tests.random_graphs import random_inputs, random_program
from tests.selecting import only

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's libasan.so")

SANITIZED = {"command": ("gcc",), "flags": ("-fsanitize=address", "-O1")}
RUN = f"""
import pickle, sys
from luminal_executors import shared_cpu
folder, manifest, calls = pickle.load(sys.stdin.buffer)
model = shared_cpu({THREADS}).load_draft(folder, manifest)
exact = [{{name: x.copy() for name, x in inputs.items()}} for inputs in calls]
pickle.dump([model.run(inputs).outputs for inputs in exact], sys.stdout.buffer)
"""


def run_sanitized(built, calls):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    return subprocess.run(
        [sys.executable, "-c", RUN],
        input=pickle.dumps((built.folder, built.manifest, calls)),
        env={**os.environ, "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
    )


def assert_clean_and_right(built, program, calls):
    done, state = run_sanitized(built, calls), {}
    assert done.returncode == 0, done.stderr.decode()
    for inputs, outputs in zip(calls, pickle.loads(done.stdout), strict=True):
        assert_close(outputs, interpreter.run(program, inputs, state))


@pytest.mark.parametrize("seed", only(range(2000, 2005), of=range(2000, 2150)))
def test_a_random_graph_stays_within_its_memory(seed, tmp_path):
    program = random_program(seed)
    built = build(program, tmp_path, seed, target=WIDE if seed % 4 == 0 else NATIVE, **SANITIZED)
    assert_clean_and_right(built, program, [random_inputs(program, call) for call in range(4)])


@pytest.mark.long
def test_one_pass_attention_stays_within_its_memory(tmp_path):
    program = graphs.attention("window")
    calls = [graphs.attention_inputs(length) for length in (1, 37, 530)]
    assert_clean_and_right(build(program, tmp_path, 0, **SANITIZED), program, calls)


def test_paged_attention_stays_within_its_memory(tmp_path):
    program = attention(window=45)
    built = build(program, tmp_path, 0, eager=True, **SANITIZED)
    assert_clean_and_right(built, program, conversation())


@pytest.mark.parametrize("spelling", ["plain", "within a nested dot", "beside a nested dot"])
def test_a_dot_that_looks_rows_up_reads_its_own_indices_and_no_more(spelling, tmp_path):
    graph = lm.Graph()

    def rows(name, width, *count):
        changed = graph.input(name, (50, width)).index_add(
            0, graph.arange(1), graph.ones((1, width))
        )
        return lm.nn.functional.embedding(graph.input(f"{name} ids", count, "int32"), changed)

    if spelling == "plain":
        y = graph.input("x", (2, 300)) @ rows("a", 32, 300)
    elif spelling == "within a nested dot":
        inner = (graph.input("x", (3, 5, 8, 1)) * rows("a", 32, 5, 8)).sum(2)
        y = (inner * graph.input("w", (5, 32))).sum(1)
    else:
        inner = (rows("a", 8, 3)[:, None, :, None] * graph.input("w", (5, 8, 32))).sum(2)
        y = (rows("b", 5, 3)[..., None] * inner).sum(1)
    y.retrieve("y")
    program = graph.program()
    built = build(program, tmp_path, 0, eager=True, **SANITIZED)
    assert_clean_and_right(built, program, [sample_inputs(program, {})])


def test_the_sanitizer_notices_a_loop_that_runs_too_far(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Ranges, "span", lambda self, axis, span=Ranges.span: _longer(span(self, axis))
    )
    graph = lm.Graph()
    graph.input("x", ("n",)).sum().retrieve("y")
    built = build(graph.bundle().main, tmp_path, 0, **SANITIZED)
    done = run_sanitized(built, [{"x": np.ones(1001, np.float32)}])
    assert b"heap-buffer-overflow" in done.stderr


def _longer(span):
    return span[0], f"({span[1]} + 1)"
