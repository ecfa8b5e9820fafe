import numpy as np
import pytest

import luminal as lm
from luminal import nn
from tests.sdk.running import draws, run, same


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Dropout(), nn.Linear(6, 2, False))", (5, 4)),
        ("nn.Sequential(nn.LayerNorm(4), nn.RMSNorm((3, 4)), nn.Softmax(-1))", (5, 3, 4)),
        ("nn.Sequential(nn.GroupNorm(2, 4), nn.PReLU(4), nn.Identity())", (5, 4, 3)),
        ("nn.Sequential(nn.ZeroPad2d(1), nn.ReflectionPad2d((2, 0, 1, 1)))", (5, 4, 3, 2)),
        ("nn.Sequential(nn.Unfold(2, 1, 1), nn.Fold((3, 4), 2, 1, 1))", (5, 2, 3, 4)),
        ("nn.TransformerEncoderLayer(4, 2, 6, activation='gelu', norm_first=True)", (5, 3, 4)),
        (
            "nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 2)",
            (5, 3, 4),
        ),
        ("nn.InstanceNorm2d(4, affine=True)", (5, 4, 3, 2)),
        (
            "nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), "
            "nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(), nn.Linear(8, 2))",
            (5, 3, 12, 9),
        ),
        ("nn.Conv1d(4, 6, 3, padding=2, groups=2, padding_mode='reflect')", (5, 4, 7)),
        ("nn.Conv3d(2, 2, (1, 3, 3), padding='same', padding_mode='circular')", (5, 2, 3, 4, 4)),
        ("nn.Sequential(nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.Upsample(None, 2))", (5, 4, 3, 3)),
    ],
)
def test_layers_load_pytorch_weights_and_match(layer, shape):
    (draw,) = draws(layer, 1)
    same("layer(x)", layer=layer, x=draw.array(shape), dynamic={"x": [0]})


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_embeddings_match_pytorch(mode):
    same(
        "layer(ids), layer(ids.flatten(), offsets)",
        layer=f"nn.EmbeddingBag(5, 3, mode={mode!r}, padding_idx=1)",
        ids=np.array([[1, 1, 1], [0, 4, 1]]),
        offsets=np.array([0, 4, 4, 5]),
    )


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_match_pytorch_at_dynamic_lengths(kind):
    for draw in draws(kind, 6):
        depth, directions = draw.ints(2, 1, 2)
        batch, first = draw.pick((), (2,), (5,)), draw.pick(True, False)
        length = draw.int(1, 7)
        x = draw.array((*batch, length, 3) if first else (length, *batch, 3))
        h, c = (draw.array((depth * directions, *batch, 4)) for _ in "hc")
        same(
            f"layer(x), layer(x, {'(h, c)' if kind == 'LSTM' else 'h'})",
            layer=f"nn.{kind}(3, 4, {depth}, bias={draw.pick(True, False)}, batch_first={first}, "
            f"bidirectional={directions == 2})",
            x=x,
            h=h,
            c=c,
            dynamic={"x": range(x.ndim - 1), "h": range(1, h.ndim - 1), "c": range(1, h.ndim - 1)},
        )


@pytest.mark.parametrize("cell", ["RNNCell(3, 4, True, 'relu')", "GRUCell(3, 4)", "LSTMCell(3, 4)"])
def test_cells_match_pytorch(cell):
    (draw,) = draws(cell, 1)
    same("layer(x, layer(x))", layer=f"nn.{cell}", x=draw.array((5, 3)), dynamic={"x": [0]})


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(
    "masks",
    ["", "padding", "attn_mask=added, average_attn_weights=False", "padding, False, added > 9"],
)
def test_multihead_attention_matches_pytorch(batch_first, masks):
    (draw,) = draws(masks, 1)
    q, k = (draw.array((2, n, 6) if batch_first else (n, 2, 6)) for n in (4, 5))
    same(
        f"layer(q, k, -k, {masks})",
        layer=f"nn.MultiheadAttention(6, 3, batch_first={batch_first})",
        q=q,
        k=k,
        padding=np.arange(5) >= np.array([[3], [5]]),
        added=draw.array((6, 4, 5)),
        dynamic={"q": [0, 1], "k": [0, 1], "padding": [0, 1], "added": [1, 2]},
    )


def test_a_subclass_names_its_weights_after_its_attributes():
    class Scaled(nn.Module):
        def __init__(self):
            self.table, self.gain = nn.Embedding(3, 1), nn.Parameter(1)

        def forward(self, ids):
            rows = self.table(ids)
            return rows * self.gain.like(rows)

    model, graph = Scaled(), lm.Graph()
    model.load_state_dict({"table.weight": [[1.0], [2.0], [3.0]], "gain": [10.0]})
    model(graph.constant([2, 0])).retrieve("y")
    assert run(graph)["y"].tolist() == [[30], [10]]


@pytest.mark.parametrize(
    ("state", "fault"),
    [
        ({"weight": np.ones((1, 2))}, "lack 'bias'"),
        ({"weight": np.ones((1, 2)), "bias": [0.0], "gain": [0.0]}, "unexpected 'gain'"),
        ({"weight": np.ones((1, 2)), "bias": [0.0, 0.0]}, r"'bias' has shape \[2\].*needs \[1\]"),
    ],
)
def test_weights_that_do_not_fit_are_refused_and_change_nothing(state, fault):
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"weight": [[3.0, 4.0]], "bias": [5.0]})
    with pytest.raises(lm.GraphError, match=fault):
        layer.load_state_dict(state)
    assert layer.state_dict()["weight"].tolist() == [[3, 4]]
