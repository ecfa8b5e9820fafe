import itertools

import numpy as np
import pytest

import luminal as lm
from tests.sdk.running import DTYPES, draws, run, same

INDICES = [
    "1",
    "-1, 2",
    "1:, :-1, ::2",
    "-100:100, 3:1",
    "..., -2",
    "None, 1, ..., None, 1:5:3",
    "i",
    ":, i",
    "i, j",
    ":, i, j",
    "i, :, j",
    "i, None, j",
    "..., i",
    "0, :, i",
    "i, 1, j",
    "1:, i, ::2",
    "k, :, i",
    ":, k",
    "[0, -1], :, [[1], [2]]",
    ":, [True, False, True, True]",
]


def operands(draw):
    return {
        "x": draw.array((3, 4, 5, 6), draw.pick(*DTYPES)),
        "i": np.array(draw.pick([2, -3], [-2, 0])),
        "j": np.array([[1], [-1], [0]], draw.pick("int32", "int64")),
        "k": np.array(-2),
        "dynamic": {"x": [0, 2, 3], "i": [0]},
    }


@pytest.mark.parametrize("index", INDICES)
def test_indexing_matches_pytorch(index):
    for draw in draws(index, 2):
        same(f"x[{index}]", **operands(draw))


def assigned(x, index, values):
    x = x.clone()
    x[index] = values
    return x


@pytest.mark.parametrize("index", INDICES)
def test_index_put_matches_assignment_in_pytorch(index):
    (draw,) = draws(index, 1)
    for values in ("1", f"x.flip(0, 1, 2, 3)[{index}]"):
        same(
            f"x.index_put(at[{index}], {values})",
            reference=f"assigned(x, at[{index}], {values})",
            at=np.s_,
            assigned=assigned,
            **operands(draw),
        )


def test_slices_are_cut_to_fit_as_in_python_at_every_size():
    ends = [None, -7, -2, 0, 1, 3, 2**63 - 1]
    slices = [slice(*parts) for parts in itertools.product(ends, ends, [1, 3, -1, -2])]
    graph = lm.Graph()
    x = graph.input("x", ("n",), "int64")
    for number, cut in enumerate(slices):
        x[cut].retrieve(f"read {number}")
        x.index_put(cut, -x[cut]).retrieve(f"written {number}")
    for size in (0, 1, 4, 9):
        data = np.arange(1, size + 1)
        outputs = run(graph, {"x": data})
        for number, cut in enumerate(slices):
            written = data.copy()
            written[cut] *= -1
            assert outputs[f"read {number}"].tolist() == data[cut].tolist(), (cut, size)
            assert outputs[f"written {number}"].tolist() == written.tolist(), (cut, size)


@pytest.mark.parametrize(
    "expression",
    [
        "x.gather(axis, index), x.take_along_dim(index.amax(0, True)[:, :1], axis)",
        "x.index_select(axis, index.flatten()), x.index_fill(axis, index.flatten(), 2)",
        "x.index_add(axis, index.flatten(), x.index_select(axis, index.flatten()))",
        "x.scatter(axis, index, source), x.scatter(axis, index, 3)",
        "x.masked_scatter(x > 0, source), x.masked_scatter(x[0] > 99, source)",
        "x.scatter_add(axis, index, source)",
        *[
            f"[x.scatter_reduce(axis, index, source, {how!r}, include_self=s) for s in both]"
            for how in ("sum", "prod", "mean", "amax", "amin")
        ],
        "x.index_put((index.flatten() % 2,), x[1], accumulate=True)",
        "x.index_put((x > 0,), x.amax()), x.index_put((x[:, 0] > 0,), x[0], accumulate=True)",
        "x.slice_scatter(x[:, :1], 1, 1, 2), x.select_scatter(x[0], 0, -1)",
    ],
)
def test_gathers_and_scatters_match_pytorch(expression):
    for draw in draws(expression, 5):
        shape, dtype = draw.ints(2, 2, 5), draw.pick("float32", "float64", "int64", "int32")
        axis = draw.int(-2, 1)
        counts = [draw.int(1, size) for size in shape]
        counts[axis] = draw.int(1, 7)
        same(
            expression,
            x=draw.array(shape, dtype),
            index=draw.indices(counts, 0, shape[axis]),
            source=draw.array((7, 8), dtype),
            axis=axis,
            both=(True, False),
        )


def test_a_mask_that_is_data_is_refused_with_the_alternative():
    x = lm.Graph().input("x", (3,))
    with pytest.raises(lm.UnsupportedError, match="masked_fill"):
        x[x > 0]


def test_assignment_is_refused_with_the_alternative():
    with pytest.raises(lm.GraphError, match="index_put"):
        lm.Graph().input("x", (3,))[0] = 1
