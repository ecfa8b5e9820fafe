import numpy as np
import pytest

import luminal as lm
from tests.sdk.running import DTYPES, draws, run, same


@pytest.mark.parametrize(
    "expression",
    [
        "x.reshape(-1), x.view(-1, x.shape[-1]), x.reshape((x.size(0), -1, 1))",
        "x.flatten(), x.flatten(1), x.flatten(0, -2), x.flatten(i, i)",
        "x.flatten(0, 1).unflatten(0, (-1, x.shape[1]))",
        "x.squeeze(), x.squeeze(i), x.squeeze((0, -1)), x.unsqueeze(i), x.unsqueeze(-1)",
        "x.transpose(i, j), x.mT, x.movedim(i, j), x.movedim((0, 1), (-1, 0))",
        "x.permute(*order), x.permute(order).contiguous()",
        "x.unsqueeze(1).expand(2, -1, 3, *x.shape[1:]), x[0].expand_as(x)",
        "x.repeat(2, *[1] * (x.ndim - 1), 3), x.tile((2,))",
        "x.repeat_interleave(3, i), x.repeat_interleave(2)",
        "x.flip(i), x.flip((0, -1)), x.roll(k, i), x.roll(k), x.roll((1, -2), (0, 1))",
        "x[:, :1].squeeze(1), x[:, -1:].squeeze(1), x[-1:].expand_as(x), x[:1] == x",
        "x.select(i, -1), x.narrow(i, 0, 1), x.narrow(i, -1, 1)",
        "x.flatten(1).diag(k), x.flatten().diag(k), x.swapaxes(i, j).clone().detach()",
        "x.tril(k), x.triu(k), x.diagonal(k), x.diagonal(k, -1, 0)",
        "lib.cat([x, x.flip(i), x.narrow(i, 0, 1), x.narrow(i, 0, 0)], i)",
        "lib.stack([x, x.flip(0), x], i), lib.stack([x], -1), lib.cat([x, x.float()])",
        "lib.cat([x, x], i).chunk(2, i), x.split([1, x.size(i) - 1], i)",
        "lib.cat([x, x, x], i).unfold(i, 3, 2)",
        "x.new_zeros(2, x.shape[0]), x.new_ones(x.shape), x.new_full((2,), 3), x.type_as(x > 0)",
    ],
)
def test_views_and_joins_match_pytorch(expression):
    for draw in draws(expression, 6):
        x = draw.array(draw.shape(2), draw.pick(*DTYPES))
        i, j = draw.ints(2, -x.ndim, x.ndim - 1)
        order = draw.rng.permutation(x.ndim).tolist()
        same(expression, x=x, i=i, j=j, k=draw.int(-3, 3), order=order)


@pytest.mark.parametrize("length", range(8))
def test_uneven_pieces_match_pytorch(length):
    x = np.arange(2 * length).reshape(2, length)
    same("x.split(3, 1), x.chunk(3, 1), x.chunk(4, -1), x.unbind(1)", x=x, dynamic={"x": [0]})


def test_joining_keeps_infinities_and_the_sign_of_zero():
    a, b = np.array([-0.0, np.inf], np.float32), np.array([np.nan, -np.inf, -0.0], np.float32)
    same("1 / lib.cat([a, b])", a=a, b=b)


def test_one_graph_serves_every_size():
    graph = lm.Graph()
    x = graph.input("x", ("n", "m"), "int64")
    lm.cat([x[1:, ::2].flip(0).flatten(), x[-2:].T.flatten()]).retrieve("y")
    for n, m in [(0, 0), (0, 3), (1, 1), (2, 5), (6, 4)]:
        data = np.arange(n * m).reshape(n, m)
        expected = [*data[1:, ::2][::-1].flat, *data[-2:].T.flat]
        assert run(graph, {"x": data})["y"].tolist() == expected


def test_a_table_cut_to_a_dynamic_length_broadcasts_until_it_runs_out():
    graph = lm.Graph()
    x = graph.input("x", ("n",))
    (x + graph.constant([10.0, 20.0, 30.0])[: x.shape[0]]).retrieve("y")
    assert run(graph, {"x": np.ones(2, np.float32)})["y"].tolist() == [11, 21]
    with pytest.raises(lm.InputError):
        run(graph, {"x": np.ones(4, np.float32)})


def test_contiguous_is_a_barrier_only_when_asked():
    x = lm.Graph().input("x", (2, 3)).T
    assert x.contiguous().node is x.node
    assert x.contiguous(barrier=True).node.op == "contiguous"
