"""Float32 weights that a step reads in 16 bits."""

import ml_dtypes
import numpy as np
import pytest

import luminal as lm
from luminal import nn
from luminal.ir import interpreter
from luminal.ir.node import toposort
from luminal.ir.ops import Op
from luminal_compiler import Options, compile_program
from luminal_compiler.precision.lossless import with_halved_weights
from luminal_executors import shared_cpu
from tests.compiler import graphs
from tests.compiler.building import THREADS
from tests.decoders import step

SHAPE = 300, 256
HALF = graphs.normal(*SHAPE).astype(np.float16).astype(np.float32)


def logits(weight):
    graph = lm.Graph()
    paged = nn.PagedStep(graph, 32)
    vectors = (paged.ids[:, None, None] + graph.arange(SHAPE[1])).float().sin()
    paged.cache(vectors, vectors)
    x = nn.functional.embedding(paged.wanted, vectors.flatten(1))
    nn.functional.linear(x, graph.constant(weight)).retrieve("logits")
    return graph.program()


def ending_in(value):
    weight = HALF.copy()
    weight[-1, -1] = value
    return weight


@pytest.mark.parametrize(
    ("weight", "stored"),
    [
        (HALF, "float16"),
        ((HALF * 1e9).astype(ml_dtypes.bfloat16).astype(np.float32), "bfloat16"),
        *((ending_in(value), "float32") for value in (1 + 2**-11, 2**17, 2**-30)),
    ],
    ids=["float16", "bfloat16", "one more digit", "one too large", "one too small"],
)
def test_a_weight_is_halved_only_if_every_value_stays(weight, stored):
    nodes = toposort(with_halved_weights(logits(weight).roots))
    (data,) = (node.arg.data for node in nodes if node.op is Op.CONSTANT)
    assert data.dtype.name == stored
    np.testing.assert_array_equal(data.astype(np.float32), weight)


def test_a_step_packs_half_the_bytes_and_gives_the_same_logits(tmp_path):
    artifact = compile_program(program := logits(HALF), tmp_path, Options(budget=0))
    inputs = step(([1, 2, 3], 3, [0]))
    actual = shared_cpu(THREADS).load(artifact).run(inputs).outputs["logits"]
    np.testing.assert_allclose(actual, interpreter.run(program, inputs)["logits"], atol=1e-4)
    assert (tmp_path / "weights.bin").stat().st_size < 0.6 * HALF.nbytes
