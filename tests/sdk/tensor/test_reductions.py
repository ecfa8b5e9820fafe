import numpy as np
import pytest

import luminal as lm
from tests.sdk.running import DTYPES, FLOATS, NUMBERS, draws, run, same

WIDE = ["float32", "float64", "int64", "int32", "uint8", "bool"]


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(
    ("expression", "dtypes"),
    [
        ("x.sum(), x.sum(axis), x.sum(axes, keep)", DTYPES),
        ("x.prod(axis, keep)", WIDE),
        ("x.mean(), x.mean(axes, keep)", FLOATS),
        ("x.var(axes, keepdim=keep), x.std(axis, correction=0), x.var(axis, False)", FLOATS),
        ("x.amax(axes, keep), x.amin(axes, keep), x.max(), x.min()", DTYPES),
        ("x.max(axis, keep), x.min(axis, keep)", DTYPES),
        ("x.argmax(), x.argmin(), x.argmax(axis, keep), x.argmin(keepdim=True)", NUMBERS),
        ("x.any(axis, keep), x.all(axes), x.count_nonzero(axis)", ["bool", "float32", "int32"]),
        ("[x.norm(p, axis, keep) for p in (0, 1, 2, 3, float('inf'), -float('inf'))]", FLOATS),
        ("x.softmax(axis), x.log_softmax(axis), x.logsumexp(axes, keep)", FLOATS),
        ("x.cumsum(axis), x.cumprod(axis)", WIDE),
        ("x.cummax(axis), x.cummin(axis)", WIDE),
        ("x.logcumsumexp(axis), x.median(axis, keep), x.median()", ["float32", "float64"]),
        ("x.cumsum(axis)", ["float16", "bfloat16"]),
        ("x.sort(dim=axis, descending=keep, stable=True), x.argsort(stable=True)", DTYPES),
        ("x.topk(1, axis), x.topk(x.size(axis), axis, largest=keep)", ["float32", "float64"]),
    ],
)
def test_reductions_match_pytorch(expression, dtypes):
    for draw in draws(expression, 10):
        x = draw.array(draw.shape(1), draw.pick(*dtypes))
        axes = tuple(draw.rng.permutation(x.ndim)[: draw.int(1, x.ndim)].tolist())
        axis = draw.int(-x.ndim, x.ndim - 1)
        same(expression, x=x, axis=axis, axes=axes, keep=draw.pick(True, False))


def test_a_scalar_reduces_along_axis_zero():
    expression = "x.sum(0), x.mean(-1), x.argmax(0), x.max(0), x.cumsum(0), x.sort(), x.amin()"
    same(expression, x=np.array(3, np.float32))


def test_nan_is_the_extreme_and_sorts_last():
    x = np.array([[1, np.nan, -np.inf, np.nan], [np.inf, 2, np.inf, 0], [-np.inf] * 4], np.float32)
    same("x.max(1), x.min(1), x.sort(stable=True), x.logsumexp(1), x.topk(2).values", x=x)
    same("x.cummax(1), x.cummin(1), x.median(1).values", x=x)


def test_searching_a_sorted_sequence_matches_pytorch():
    edges, x = np.float32([0, 1, 1, 3]), np.float32([[-1, 1], [3, np.nan]])
    same("lib.searchsorted(edges, x), lib.searchsorted(edges, x, right=True)", edges=edges, x=x)


@pytest.mark.long
@pytest.mark.parametrize("size", [10**6, "n"])
def test_a_million_elements_are_summed_and_sorted_in_compiled_code(size):
    graph, x = lm.Graph(), np.random.default_rng(0).normal(size=10**6).astype(np.float32)
    tensor = graph.input("x", (size,))
    for result in (tensor.cumsum(0), tensor.sort().values, tensor.topk(5).indices):
        result.retrieve()
    totals, ordered, best = run(graph, {"x": x}, compiled=True).values()
    np.testing.assert_allclose(totals, np.cumsum(x, dtype=np.float64), rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(ordered, np.sort(x))
    np.testing.assert_array_equal(best, np.argsort(-x)[:5])


def test_the_lowest_integer_is_the_minimum():
    same("x.amin(), x.argmin()", x=np.array([5, -128, 127], np.int8))


@pytest.mark.parametrize("length", [0, 255, 256, 257, 2100])
def test_running_results_carry_over_from_block_to_block(length):
    x, i = (draws(length, 1)[0].array((2, length), dtype) for dtype in ("float32", "int32"))
    x[1, 300:301] = np.nan
    same("x.cumsum(1), x.logcumsumexp(1), x.cummin(1), i.cummax(1), (i | 1).cumprod(1)", x=x, i=i)


def test_a_running_product_stays_zero_after_a_zero():
    same("x.cumprod(0)", x=np.float32([0, *[1000] * 600]))


def test_a_long_running_total_keeps_its_digits():
    x = np.concatenate([[2**24], np.ones(1000)]).astype(np.float32)
    same("x.cumsum(0) - x[0]", reference="x.double().cumsum(0).float() - x[0]", x=x, dynamic={})


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((4,), (4,)),
        ((4,), (4, 3)),
        ((2, 4), (4,)),
        ((2, 1), (1, 3)),
        ((4,), (5, 4, 3)),
        ((5, 2, 4), (4, 3)),
        ((2, 4), (5, 4, 3)),
        ((6, 1, 2, 4), (5, 4, 3)),
    ],
)
def test_matmul_matches_pytorch(a, b):
    for dtype, draw in zip([*FLOATS, "int32"], draws((a, b), 5), strict=True):
        same("a @ b", a=draw.array(a, dtype), b=draw.array(b, dtype))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(2, 3), (3, 4)]),
        ("kj, ji", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("aB", [(2, 3)]),
        ("ij->", [(2, 3)]),
        ("i,j->ji", [(2,), (3,)]),
        ("ij,k->i", [(2, 3), (4,)]),
        (",i->i", [(), (3,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (6, 3, 4)]),
        ("i...j,j", [(2, 5, 6, 3), (3,)]),
        ("...i->i", [(2, 3, 4)]),
        ("bi,oij,bj->bo", [(2, 3), (5, 3, 4), (2, 4)]),
    ],
)
def test_einsum_matches_pytorch(equation, shapes):
    (draw,) = draws(equation, 1)
    arrays = {name: draw.array(shape) for name, shape in zip("abc", shapes, strict=False)}
    same(f"lib.einsum({equation!r}, {', '.join(arrays)})", **arrays)
