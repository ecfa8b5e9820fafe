"""Operators as people write them. Those of a group share one trace, which is the slow part."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_leaves_with_path

import luminal as lm
from tests.sdk.importers.pytorch.comparing import assert_batches, assert_matches, module_of
from tests.sdk.running import assert_close, from_torch

GROUPS = {
    "pointwise": """
        x.abs().sqrt(), x.exp(), x.expm1(), x.exp2(), (x * x + 1).log2(), x.sin(), x.atan2(y)
        x.erf(), x.erfc(), x.sinh(), x.asinh(), x.sigmoid().logit(), x.sinc(), x.hypot(y)
        x.floor(), x.round(), x.round(decimals=1), x.frac(), x.sign(), x.copysign(y), x.signbit()
        1 - x, 2 / x, 2 ** x, x ** 2, x.add(y, alpha=2), torch.rsub(x, y, alpha=3), x.square()
        x // y, x % y, x.fmod(0.7), x.div(y, rounding_mode="trunc"), i // 2, -i % 3, i / 2
        x.clamp(-1, 1), x.clamp(min=y), x.clamp_max(0), torch.max(x, y), x.fmin(y.log())
        x.lerp(y, 0.3), x.addcmul(x, y, value=2), x.logaddexp(y), x.log().nan_to_num()
        (x > 0) & (y <= 0) | ~(i == 1), i ^ 1, i << 2, i >> 1, x.isclose(y), x.log().isfinite()
        torch.where(x > 0, x, 0), torch.where(i > 1, 1.5, 2), x.masked_fill(i == 0, -torch.inf)
        x.half() * 3, x.bfloat16() + y, x.double().cos(), x.int(), i.float().mean(), i.bool()
    """,
    "activations": """
        F.relu6(x), F.leaky_relu(x, 0.2), F.elu(x, 0.5), F.selu(x), F.celu(x, 2), F.silu(x)
        F.gelu(x), F.gelu(x, approximate="tanh"), F.mish(x), F.softplus(x, 2), F.softsign(x)
        F.hardswish(x), F.hardsigmoid(x), F.hardshrink(x), F.softshrink(x), F.tanhshrink(x)
        F.logsigmoid(x), F.threshold(x, 0.1, 7), F.glu(x), F.prelu(x.mT, w[0])
        x.softmax(1), x.half().softmax(-1, torch.float32), x.log_softmax(-1), F.softmin(x, 1)
        F.normalize(x, dim=-1), F.cosine_similarity(x, y, -1), F.pairwise_distance(x, y)
        F.layer_norm(x, (6,), w[0], w[1]), F.rms_norm(x, (6,), w[0]), F.group_norm(x.mT, 2, w[0])
        F.instance_norm(x.mT), F.batch_norm(x.mT, w[0], w[1].abs()), F.dropout(x, training=False)
        F.batch_norm(x.mT, None, None, training=True), F.mse_loss(x, y)
        F.cross_entropy(x.mT, i[..., 0]), F.smooth_l1_loss(x, y)
    """,
    "movement": """
        x.flatten(), x.view(-1, 2, 3), x.unflatten(-1, (3, 2)), x[:, None].squeeze(1), x.mT
        x[:, 1:], x[:, -1], x[..., ::2], x[0, :, 2:5], x.narrow(2, 1, 3), x.movedim(0, -1)
        x.flip(1), x.roll(2, 1), x.roll(3), x.repeat(1, 2, 1), x.repeat_interleave(2, 1)
        x.chunk(3, -1), x.split([1, 5], -1), x.split(4, -1), x.unbind(-1), x.tensor_split(4, -1)
        torch.cat([x, y[:, :1]], 1), torch.stack([x, y], -1), torch.cat([torch.empty(0), x], 1)
        x.tril(), x.triu(1), x.diagonal(0, 1, 2), w.diag(), w[0].diag(1), torch.diag_embed(x)
        x.unfold(2, 3, 2), x[:, :1].expand(-1, 4, -1), x.tile((2,)), x.diff(dim=2)
        F.pad(x, (1, 2, 0, 1), value=3), F.pad(x, (2, 1), "reflect"), F.pad(x, (1, 2), "circular")
        F.pad(x, (-1, 2), "replicate"), torch.meshgrid(w[0], x[0, :, 0], indexing="xy")
    """,
    "creation": """
        torch.arange(x.size(1)), torch.arange(1, x.size(1), 2.0), torch.arange(0, 1, 0.25)
        torch.eye(x.size(1)), torch.linspace(0, 1, 5), torch.tensor([1, 2]) * x[0, 0, 0]
        torch.zeros_like(i), torch.ones(x.shape[:2]), x.new_full((2,), 3)
        torch.full((2,), x.size(1))
        x / x.size(1), x * x.size(1) ** -0.5, x * (x.size(0) / x.size(1)), x.size(1) // 2
        x * y.max().item(), i + i.sum().item() // 3, torch.ones(6, x.size(1)).triu(1)
    """,
    "indexing": """
        x.gather(2, i), x.index_select(2, i[0, 0]), w[i - 3], w.T[i, i % 2]
        x[:, :, [0, -1]], x[torch.arange(x.size(0)), i[:, 0, 0] % 2], x[..., fixed], w.take(i)
        F.embedding(i, w.T), F.one_hot(i, 7), torch.bucketize(x, w[0].sort().values, right=True)
        x.scatter(2, i[..., :1], y), x.scatter(2, i, 1.5), x.scatter_add(2, i, y)
        x.scatter_reduce(2, i, y, "amax", include_self=False), x.masked_scatter(i > 2, y)
        x.index_add(2, i[0, 0], y, alpha=2), x.index_fill(2, i[0, 0], 4)
        x.slice_scatter(y[:, :1], 1, 0, 1)
        [F.embedding_bag(i[:, 0], w.T, mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")]
        F.embedding_bag(i.flatten(), w.T, torch.tensor([0, 0, 2, 5]), mode="max")
        torch.searchsorted(x.sort().values, y), x.as_strided((2, 3), (1, 2), 1)
    """,
    "reductions": """
        x.sum(), x.sum((0, 2), keepdim=True), i.sum(1), x.mean(-1), x.prod(2), x.nansum(1)
        x.var(1), x.std((1, 2), correction=0), torch.var_mean(x, 2), torch.std_mean(x), x.norm()
        x.max(), x.max(1), x.min(2, True), x.amin((0, 1)), x.aminmax(dim=2), x.argmax(), i.argmin(1)
        (x > 0).any(1), (x > -3).all(), i.count_nonzero(2), x.logsumexp(1), x.norm(1, 2)
        x.median(2)
        x.cumsum(1), i.cumsum(2, dtype=torch.int32), x.cumprod(2), i.cummax(1), x.cummin(2)
        x.logcumsumexp(1), x.sort(1, True), i.argsort(stable=True), x.topk(2), x.topk(1, 1, False)
        x @ w.T, x @ y.mT, x @ w[0], torch.addmm(w[:, 0], x[0], w.T, beta=2, alpha=3)
        w[0].outer(w[1])
        torch.einsum("bij,bkj->bik", x, y), torch.cdist(x, y), torch.tensordot(x, w.T, 1)
        torch.baddbmm(x, x @ y.mT, y), F.bilinear(x, y, w[:, None] * w[..., None]), w[:, :4].trace()
    """,
    "images": """
        F.conv2d(m, k, None, 2, 1), F.conv2d(m, k[:, :2], k[:, 0, 0, 0], padding="same", groups=2)
        F.conv1d(m[:, :, 0], k[..., 0], dilation=2), F.conv3d(m[:, None], k[:, None])
        F.conv_transpose2d(m, k, None, 2, 1, 1), F.conv_transpose1d(m[:, :, 0], k[..., 0], groups=2)
        F.max_pool2d(m, 3, 2, 1, ceil_mode=True, return_indices=True), F.max_pool1d(m[:, 0], 2)
        F.avg_pool2d(m, 3, 2, 1, count_include_pad=False), F.avg_pool1d(m[:, 0], 3)
        F.lp_pool2d(m, 2, 2)
        F.adaptive_avg_pool2d(m, 1), F.adaptive_avg_pool2d(m, (3, 5)), F.adaptive_max_pool2d(m, 3)
        F.adaptive_max_pool1d(m[:, 0], 1), F.local_response_norm(m, 2), F.channel_shuffle(m, 2)
        [F.interpolate(m, (5, 11), mode=mode) for mode in ("nearest", "bicubic", "area")]
        F.interpolate(m, None, 1.5, "bilinear", True), F.interpolate(m, None, 2, "nearest-exact")
        F.interpolate(m, 3, mode="bilinear", antialias=True), F.pixel_shuffle(m, 2)
        F.pixel_unshuffle(m, 2)
        F.unfold(m, 3, padding=1, stride=2)
        F.fold(F.unfold(m, (2, 3), 2, 1), (8, 10), (2, 3), 2, 1)
        F.grid_sample(m, m[:, :2].permute(0, 2, 3, 1), align_corners=False)
        F.affine_grid(m[:, 0, :2, :3], m.shape, False), m.diagonal_scatter(m[..., 0], 0, 2, 3)
        F.max_unpool2d(*F.max_pool2d(m, 2, return_indices=True), 2), w.clone().fill_diagonal_(3)
    """,
}


def inputs(batch, length):
    generator = torch.Generator().manual_seed(batch)
    x, y = torch.randn(2, batch, length, 6, generator=generator)
    return {
        "x": x,
        "y": y,
        "i": torch.randint(0, 6, (batch, length, 6), generator=generator),
        "m": torch.randn(batch, 4, 8, 10, generator=generator),
    }


def group_module(group):
    torch.manual_seed(0)
    weights = {"w": torch.randn(4, 6), "k": torch.randn(4, 4, 3, 3) / 4}
    weights["fixed"] = torch.tensor([True, False, True, True, False, False])
    lines = map(str.strip, GROUPS[group].strip().splitlines())
    results = ", ".join(f"{line!r}: [{line}]" for line in lines)
    names = {"torch": torch, "F": F, **weights}
    return module_of(eval(f"lambda self, x, y, i, m: {{{results}}}", names))


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize("group", GROUPS)
def test_operators_match_pytorch_at_other_sizes(group, compiled):
    module, axes = group_module(group), ("batch", "length")
    graph = lm.from_torch(module, inputs(3, 7), (axes, axes, axes, axes[:1]))
    assert_matches(graph, module, inputs(1, 9), inputs(4, 8), compiled=compiled)


@pytest.mark.long
@pytest.mark.parametrize("group", GROUPS)
def test_operators_match_pytorch_under_torch_compile(group):
    torch._dynamo.reset()
    module, example = group_module(group), inputs(3, 7)
    actual, expected = torch.compile(module, backend="luminal")(**example), module(**example)
    for (path, x), wanted in zip(tree_leaves_with_path(actual), tree_leaves(expected), strict=True):
        assert_close(*(from_torch(torch.as_tensor(y)) for y in (x, wanted)), str(path))


def test_changes_in_place_reach_every_view():
    def forward(self, x):
        y = x * 2
        row = y[:, 0]
        y[:, :, 1::2] = x[..., :3]
        y[x > 1] = -1
        y[:, :, x[0, 0] > 0] = 5
        y.mT[:, 2].add_(1).relu_()
        y[:, 1, [0, 2]] += 3
        return row, y

    module = module_of(forward)
    graph = lm.from_torch(module, inputs(3, 7)["x"], [("batch", "length")])
    assert_matches(graph, module, {"x": inputs(2, 5)["x"]})


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "layer",
    [
        "nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True, dropout=0.5)",
        "nn.LSTM(6, 5, bias=False, batch_first=True, proj_size=3)",
        "nn.GRU(6, 5, 2, batch_first=True)",
        "nn.RNN(6, 5, nonlinearity='relu', batch_first=True)",
        "nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)",
    ],
)
def test_sequence_layers_take_any_length_and_batch(layer):
    module = module_of(lambda self, x: self.layer(x), layer=eval(layer, {"nn": nn}))
    graph = lm.from_torch(module, inputs(3, 7)["x"], [("batch", "length")])
    assert_matches(graph, module, *({"x": inputs(*sizes)["x"]} for sizes in [(1, 1), (2, 40)]))
    assert_batches(graph)


def test_a_branch_on_data_takes_either_side():
    module = module_of(lambda self, x: torch.cond(x.sum() > 0, torch.sin, torch.exp, (x,)))
    graph = lm.from_torch(module, torch.ones(3))
    assert_matches(graph, module, {"x": torch.ones(3)}, {"x": -torch.ones(3)})
