"""A 1×1 convolution of an enlarged image is taken before the enlarging, and keeps its results."""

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

FILTERS = 5


def pyramid(parts, batch=1, side=1, **settings):
    """`coarse` has 4 channels, and `fine` has 2."""
    graph = lm.Graph()
    coarse = F.interpolate(graph.input("coarse", (batch, 4, 3, 5)), scale_factor=2)
    named = {"coarse": coarse, "fine": graph.input("fine", (batch, 2, 6, 10))}
    x = lm.cat([named[name] for name in parts.split()], 1)
    weight = normal(FILTERS, x.shape[1], side, side)
    F.conv2d(x, graph.constant(weight), **settings).retrieve("y")
    return graph.program()


def inputs(batch):
    return {"coarse": normal(batch, 4, 3, 5), "fine": normal(batch, 2, 6, 10)}


@pytest.mark.parametrize(
    ("parts", "settings", "products"),
    [
        ("coarse", {}, 4 * 15),
        ("coarse fine", {}, 4 * 15 + 2 * 60),
        ("fine coarse", {}, 4 * 15 + 2 * 60),
        ("fine coarse fine", {}, 4 * 15 + 4 * 60),
        ("fine fine", {}, 4 * 60),
        ("coarse fine", {"padding": 1}, 6 * 96),  # The border cuts through the repeats.
        ("coarse fine", {"stride": 2}, 6 * 15),
        ("coarse fine", {"side": 3, "padding": 1}, 6 * 9 * 60),
    ],
)
def test_each_repeated_pixel_is_multiplied_once(parts, settings, products):
    program = pyramid(parts, **settings)
    (root,), (simpler,) = program.roots, simplify(program.roots)
    totals = (node for node in toposort([simpler]) if node.op is Op.SUM_REDUCE)
    assert sum(dims.evaluate(x.sources[0].size, {}) for x in totals) == products * FILTERS
    given = {program.inputs[name]: x for name, x in inputs(1).items()}
    expected, actual = interpreter.evaluate([root, simpler], given, {})
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_compiled_code_takes_any_batch(tmp_path):
    program = pyramid("coarse fine", "batch")
    assert_matches_interpreter(build(program, tmp_path, 0), program, [inputs(3), inputs(1)])
