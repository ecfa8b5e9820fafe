"""A lowering must not hide that rows are independent, or its models would be served unbatched."""

import pytest

import luminal as lm
from luminal.ir.batching import Batching
from luminal.ir.independence import prove


def proof(expression):
    graph = lm.Graph()
    names = {"lm": lm, "nn": lm.nn, "F": lm.nn.functional, "g": graph}
    names["x"] = graph.input("x", ("batch", "length", 6))
    names["image"] = graph.input("image", ("batch", 4, 9, 9))
    names["ids"] = graph.input("ids", ("batch", "length"), "int64")
    eval(expression, names).retrieve("y")
    return prove(graph.program())


@pytest.mark.parametrize(
    "expression",
    [
        "nn.Linear(6, 2)(x.flatten(0, 1)).unflatten(0, x.shape[:2]).softmax(1)",
        "nn.MultiheadAttention(6, 2, batch_first=True)(x, x, x, ids > 0, is_causal=True)[0]",
        "nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True)(x)[0]",
        "nn.GRU(6, 3, batch_first=True)(x)[1][-1]",
        "nn.Embedding(9, 6)(ids) + F.one_hot(ids, 6)",
        "nn.Conv2d(4, 4, 3, 2, 1, groups=2, padding_mode='reflect')(image)",
        "nn.ConvTranspose2d(4, 2, 3, 2)(nn.GroupNorm(2, 4)(image))",
        "F.adaptive_avg_pool2d(F.avg_pool2d(image, 2, ceil_mode=True), 2)",
        "F.max_pool2d(image, 2, return_indices=True)[1]",
        "F.interpolate(image, 5, mode='bicubic')",
        "lm.cat([x[:, 1:], x[:, :1]], 1).cumsum(1).tril()",
        "lm.einsum('bij,bkj->bik', x, x).argmax(-1)",
        "x.topk(2).values",
        "x[g.arange(x.shape[0]), ids.argmax(1)]",
        "x.scatter_add(2, ids[..., None], x)",
        "x.index_put((..., slice(0, 6, 2)), 0)",
    ],
)
def test_operations_within_rows_can_be_batched(expression):
    assert isinstance(found := proof(expression), Batching), found


@pytest.mark.parametrize("expression", ["x - x.mean(0)", "x.cumsum(0)", "nn.GRU(6, 3)(x)[0]"])
def test_operations_across_rows_cannot(expression):
    assert not isinstance(proof(expression), Batching)
