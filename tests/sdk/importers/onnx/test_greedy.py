"""Tiny files that ask for too much. They are imported in a process short of memory and time."""

import resource
import subprocess
import sys

import numpy as np
import pytest
from onnx import helper, numpy_helper

import luminal as lm
from luminal.importers.onnx import extent
from tests.sdk.importers.onnx.models import parse, run

MILLIONS = np.int64([10**6, 10**6])


def model(nodes, **weights):
    return parse(f"(float[1] x) => (y) {{ {nodes} }}", **weights)


def loops(depth, steps):
    body = "b0 = Sin(a0)"
    for n in range(depth):
        inner = f"g{n} (i{n}, c{n}, a{n}) => (c{n}, b{n}) {{ {body} }}"
        body = f"b{n + 1} = Loop(steps, , a{n + 1}) <body = {inner}>"
    return parse(f"(float[1] a{depth}) => (b{depth}) {{ {body} }}", steps=np.array(steps))


def doubling_functions(depth):
    head = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    calls = (f"r = local.F{n}(p) q = local.F{n}(r)" for n in range(depth))
    listed = (f"{head} F{n} (p) => (q) {{ {x} }}" for n, x in enumerate(("q = Sin(p)", *calls)))
    return parse(f"(float[1] x) => (y) {{ y = local.F{depth}(x) }} {' '.join(listed)}")


def sparse(count):
    made = model("y = Add(x, w)")
    parts = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
    made.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [count]))
    return made


def greedy():
    zero, one, huge = (np.array(n) for n in (0, 1, 10**12))
    endless = "y = Loop(, yes, x) <body = g (i, c, a) => (c, b) { b = Sin(a) }>"
    folded = "c = ConstantOfShape(s) d = Cos(c) e = ReduceSum(d) y = Add(x, e)"
    split = "e = Expand(x, s) q = SplitToSequence <keepdims = 0> (e) y = SequenceAt(q, z)"
    return [
        (model("y = ConstantOfShape(s)", s=MILLIONS), "takes 4,000.0 GB"),
        (model("y = ConstantOfShape(s)", s=np.int64([2**31 - 1] * 3)), "too many elements"),
        (model(folded, s=MILLIONS), "1,000,000,000,000 elements that depend on no input"),
        (model("y = Range(a, b, c)", a=zero, b=huge, c=one), "takes 8,000.0 GB"),
        (model("y = Expand(x, s)", s=MILLIONS), "takes 4,000.0 GB"),
        (model("y = Tile(w, s)", s=MILLIONS, w=np.eye(2, dtype="f")), "takes 16,000.0 GB"),
        (model(endless, yes=np.array(True)), "give it a trip count"),
        (loops(1, 2**30), "The graph's loops compute"),
        (loops(6, 32), "written out over 65,536 times"),
        (doubling_functions(40), "over 250,000 operators"),
        (sparse(4 * 10**8), "sparse tensors stand for over 1,073,741,824 bytes"),
        (model(split, s=np.int64([10**9]), z=zero), "over 16,384 tensors"),
    ]


def refusals():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    for made, cause in greedy():
        assert made.ByteSize() < 5000
        with pytest.raises(lm.LuminalError, match=cause):
            lm.compile(lm.from_onnx(made), budget=0)


def test_a_tiny_file_that_asks_for_too_much_is_refused():
    script = f"from {__name__} import refusals; refusals()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_step_that_is_written_out_counts_against_the_limit_of_operators(monkeypatch):
    monkeypatch.setattr(extent, "MAX_OPERATORS", 21)  # One loop, four in it, and sixteen sines.
    expected = x = np.float32([1])
    for _ in range(16):
        expected = np.sin(expected)
    np.testing.assert_allclose(run(loops(2, 4), {"a2": x})[0], expected, 1e-5)
    with pytest.raises(lm.FormatError, match="written out it has over"):
        lm.from_onnx(loops(2, 5))
