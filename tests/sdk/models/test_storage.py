"""Storing a finished graph's weights in another dtype."""

import numpy as np

import luminal as lm
from luminal.ir import interpreter
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Loop
from luminal.ir.ops import Op
from luminal.models.storage import with_weights_as


def test_matrices_are_rounded_in_scans_too_and_small_constants_are_not():
    rng, graph = np.random.default_rng(0), lm.Graph()
    inner, outer, small = (rng.random(s, np.float32) for s in [(32, 32), (32, 32), (1, 32)])
    x = graph.input("x", inner.shape)
    step, carried = p.parameter(0, (), DType.INT64), p.parameter(1, x.shape, x.dtype)
    loop = Loop(2, 1, (step, carried), (p.elementwise(Op.ADD, carried, p.constant(inner)),))
    looped = x.wrap(p.result(p.scan(loop, [x.node]), 0))
    (looped + graph.constant(outer) + graph.constant(small)).retrieve("y")

    program = with_weights_as(graph.bundle(), DType.FLOAT16).main
    found = interpreter.run(program, {"x": np.zeros_like(inner)})["y"]
    inner, outer = (w.astype(np.float16).astype(np.float32) for w in (inner, outer))
    np.testing.assert_array_equal(found, 2 * inner + outer + small)
