"""A convolution of an enlarged image takes fewer products, and keeps its results."""

import numpy as np
import pytest

import luminal as lm
from luminal.ir import dims, interpreter
from luminal.ir.node import toposort
from luminal.ir.ops import Op
from luminal.nn import functional as F
from luminal_compiler.rewriting.simplify import simplify
from tests.compiler.building import assert_matches_interpreter, build
from tests.compiler.graphs import normal

CHANNELS = 4


def enlarged(shape, times, kernel, **settings):
    graph = lm.Graph()
    x = F.interpolate(graph.input("x", shape), scale_factor=times)
    weight = normal(6, CHANNELS // settings.get("groups", 1), *kernel)
    getattr(F, f"conv{len(kernel)}d")(x, graph.constant(weight), **settings).retrieve("y")
    return graph.program()


@pytest.mark.parametrize(
    ("times", "kernel", "settings", "products"),
    [
        (2, (3, 3), {"padding": 1}, 4),
        (2, (3, 3), {"padding": 0}, 4),
        (2, (3, 3), {"padding": [(2, 0), (3, 1)]}, 4),
        (2, (3, 3), {"padding": 1, "groups": 2}, 2),
        (2, (5, 1), {"padding": (2, 0)}, 3),
        ((1, 2), (3, 3), {"padding": 1}, 6),
        (3, (7,), {"padding": 3}, 3),
        (2, (3, 3, 3), {"padding": 1}, 8),
        (2, (4, 4), {"padding": [(1, 2), (1, 2)]}, 16),  # Its last tap may read a new element.
        (2, (3, 3), {"padding": [(1, 0), (1, 1)]}, 6),  # One phase has a window fewer.
        (2, (3, 3), {"padding": 2, "dilation": 2}, 9),
        (2, (3, 3), {"padding": 1, "stride": 2}, 9),
        (4, (3, 3), {"padding": 1}, 9),
    ],
)
def test_taps_that_read_one_element_become_one(times, kernel, settings, products):
    shape = (2, CHANNELS, *(5, 7, 3)[: len(kernel)])
    program = enlarged(shape, times, kernel, **settings)
    (root,), (simpler,) = program.roots, simplify(program.roots)
    (total,) = (node for node in toposort([simpler]) if node.op is Op.SUM_REDUCE)
    assert dims.evaluate(total.sources[0].size // total.size, {}) == products * CHANNELS
    expected, actual = interpreter.evaluate(
        [root, simpler], {program.inputs["x"]: normal(*shape)}, {}
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_compiled_code_takes_any_size(tmp_path):
    sizes = lm.dim("height", 1, 64), lm.dim("width", 1, 64)
    program = enlarged(("batch", CHANNELS, *sizes), 2, (3, 3), padding=1)
    weights = [node for node in toposort(simplify(program.roots)) if node.op is Op.CONSTANT]
    assert [node.size for node in weights] == [6 * CHANNELS * 16]
    calls = [{"x": normal(2, CHANNELS, 5, 19)}, {"x": normal(1, CHANNELS, 1, 1)}]
    assert_matches_interpreter(build(program, tmp_path, 0), program, calls)
