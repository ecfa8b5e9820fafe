import math
import tracemalloc

import numpy as np
import pytest
import torch

from luminal.errors import InputError
from luminal.ir import interpreter
from luminal.ir import primitives as p
from luminal.ir.dtypes import DType
from luminal.ir.node import Loop
from luminal.ir.ops import Op
from luminal.ir.program import Program, State
from tests.random_graphs import assert_close, random_inputs, random_program
from tests.sdk.ir import naive
from tests.sdk.ir.building import compute

BLOCK = np.arange(2 * 3 * 7, dtype=np.float32).reshape(2, 3, 7)


def matmul(a, b):
    shape = (*a.shape, b.shape[1])
    left, right = p.reshape(a, (*a.shape, 1)), p.reshape(b, (1, *b.shape))
    product = p.elementwise(Op.MUL, p.expand(left, shape), p.expand(right, shape))
    return p.reduce(Op.SUM_REDUCE, product, [1])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            lambda x: p.reshape(p.permute(x, (2, 0, 1)), (14, 3)),
            "x.permute(2, 0, 1).reshape(14, 3)",
        ),
        (lambda x: p.slice(x, 2, 1, 3, 2), "x[..., 1::2]"),
        (lambda x: p.slice(x, 2, 6, 3, -3), "x.flip(2)[..., ::3]"),
        (lambda x: p.pad(x, 1, 2, 1), "torch.nn.functional.pad(x, (0, 0, 2, 1))"),
        (lambda x: p.window(x, 2, 2, 2, 3), "x.unfold(2, 4, 2)[..., ::3]"),
        (
            lambda x: p.reshape(p.expand(p.slice(x, 1, 2, 1), (2, 4, 7)), (4, 14)),
            "x[:, 2:].expand(2, 4, 7).reshape(4, 14)",
        ),
        (lambda x: p.reduce(Op.MAX_REDUCE, x, (0, 2)), "x.amax((0, 2))"),
        (lambda x: p.reduce(Op.PRODUCT_REDUCE, x, (1,)), "x.prod(1)"),
    ],
)
def test_views_and_reductions_match_pytorch(ours, theirs):
    expected = eval(theirs, {"x": torch.tensor(BLOCK), "torch": torch}).numpy()
    np.testing.assert_array_equal(compute(ours, BLOCK), expected, strict=True)


@pytest.mark.parametrize(
    ("op", "expected"), [(Op.SUM_REDUCE, 0), (Op.PRODUCT_REDUCE, 1), (Op.MAX_REDUCE, -math.inf)]
)
def test_reducing_nothing_gives_the_identity(op, expected):
    assert compute(lambda x: p.reduce(op, x, [0]), np.zeros((0, 2))).tolist() == [expected] * 2


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.BFLOAT16])
def test_a_sum_of_narrow_floats_does_not_stall(dtype):
    ones = np.ones((1, 4096), dtype.numpy)
    assert float(compute(lambda x: p.reduce(Op.SUM_REDUCE, x, [0, 1]), ones)) == 4096
    assert float(compute(matmul, ones, ones.T)[0, 0]) == 4096


@pytest.mark.parametrize(("dtype", "limit"), [("int8", 127), ("int32", 2**20), ("int64", 2**40)])
def test_a_product_of_integer_matrices_is_exact_and_wraps(dtype, limit):
    a, b = np.random.default_rng(0).integers(-limit, limit, (2, 9, 9), dtype)
    exact, half = a.astype(object) @ b.astype(object), 2 ** (8 * a.itemsize - 1)
    assert compute(matmul, a, b).tolist() == ((exact + half) % (2 * half) - half).tolist()


def test_zero_times_infinity_in_a_matrix_product_is_nan():
    assert np.isnan(compute(matmul, np.zeros((40, 40)), np.full((40, 40), math.inf))).all()


def test_the_product_under_a_sum_is_never_held_in_memory():
    a = np.random.default_rng(0).standard_normal((500, 500), np.float32)
    tracemalloc.start()
    found = compute(matmul, a, a)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 500**3 * 4 / 10
    np.testing.assert_allclose(found, (torch.tensor(a).double() @ torch.tensor(a).double()), 1e-6)


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_takes_nan_for_the_greatest(descending):
    x = np.float32([[2, math.nan, 1, 2, -0.0, 0, math.inf, math.nan]])
    expected = torch.tensor(x).argsort(descending=descending, stable=True)
    assert compute(lambda x: p.sort(x, descending=descending), x).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("combine", "expected"),
    [(None, [4, 5, 3]), (Op.ADD, [16, 5, 8]), (Op.MUL, [140, 5, 15]), (Op.MAX, [7, 5, 5])],
)
def test_a_scatter_applies_its_updates_in_order(combine, expected):
    arrays = np.full(3, 5), np.array([7, 3, 4]), np.array([0, 2, 0])
    assert compute(lambda x, u, i: p.scatter(x, u, [i], combine), *arrays).tolist() == expected
    assert arrays[0].tolist() == [5, 5, 5]


@pytest.mark.parametrize("index", [np.int8(-1), np.int64(3), np.uint64(2**63)])
def test_an_index_out_of_range_fails_the_call(index):
    with pytest.raises(InputError, match=f"Index {index} is out of range for a gather"):
        compute(lambda x, i: p.gather(x, [i]), np.zeros(3), index)
    with pytest.raises(InputError, match=f"Index {index} is out of range for a scatter"):
        compute(lambda x, u, i: p.scatter(x, u, [i]), np.zeros(3), np.float64(1), index)


@pytest.mark.parametrize(("count", "last", "seen"), [(4, 10123, [1, 10, 101, 1012]), (0, 1, [])])
def test_a_scan_carries_and_stacks(count, last, seen):
    step, total = (p.parameter(key, (), DType.INT64) for key in range(2))
    shifted = p.elementwise(Op.MUL, total, p.full((), 10, DType.INT64))
    loop = Loop(count, 1, (step, total), (p.elementwise(Op.ADD, shifted, step), total))
    found = [compute(lambda x, i=i: p.result(p.scan(loop, [x]), i), np.int64(1)) for i in range(2)]
    assert [x.tolist() for x in found] == [last, seen]


def test_state_advances_only_after_a_call_that_succeeds():
    counts, index = p.input("counts", (2,), DType.INT64), p.input("i", (), DType.INT64)
    counted = p.scatter(counts, p.full((), 1, DType.INT64), [index], Op.ADD)
    states = {"counts": State(counts, np.zeros(2, np.int64), counted)}
    program, state = Program({"i": index}, {"before": counts}, states), {}
    interpreter.run(program, {"i": np.array(1)}, state)
    with pytest.raises(InputError):
        interpreter.run(program, {"i": np.array(2)}, state)
    assert interpreter.run(program, {"i": np.array(1)}, state)["before"].tolist() == [0, 1]
    assert state["counts"].tolist() == [0, 2]


def test_a_very_deep_graph_runs():
    def chain(x):
        for _ in range(3000):
            x = p.elementwise(Op.ADD, x, p.full((), 1, x.dtype))
        return x

    assert compute(chain, np.int32(0)) == 3000


def test_random_programs_match_a_second_interpreter_and_use_every_primitive():
    seen = set()
    for seed in range(300):
        program, ours, theirs = random_program(seed), {}, {}
        seen |= {node.op for node in program.nodes}
        for call in range(1 + bool(program.states)):
            inputs = random_inputs(program, seed + call)
            assert_close(interpreter.run(program, inputs, ours), naive.run(program, inputs, theirs))
    assert seen == set(Op)
