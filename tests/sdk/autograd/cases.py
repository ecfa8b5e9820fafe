"""Expressions whose gradients are compared with PyTorch's, and the arrays that they name."""

import numpy as np

_rng = np.random.default_rng(0)


def _normal(*shape):
    return _rng.normal(size=shape)


VALUES = {
    "x": _normal(3, 4),
    "y": _normal(3, 4),
    "row": _normal(4),
    "column": _normal(3, 1),
    "cube": _normal(2, 3, 4),
    "wide": _normal(4, 5),
    "matrix": _normal(4, 4),
    "signal": _normal(2, 3, 40),
    "image": _normal(2, 4, 7, 6),
    "volume": _normal(2, 4, 5, 4, 6),
    "kernel": _normal(4, 2, 3, 2),
    "unit": _rng.uniform(0.05, 0.95, (3, 4)),
    # Few values, so that they tie with each other, with zero and with the bounds of activations.
    "tied": _rng.integers(-2, 3, (3, 4)).astype(float),
    "rival": _rng.integers(-2, 3, (3, 4)).astype(float),
    "plateaus": _rng.integers(0, 3, (2, 4, 7, 6)).astype(float),
    "corners": np.array([-6.0, -3, -1, 0, 1, 3, 6]),
    "extremes": np.array([-1e4, -800, -50, 0, 50, 800, 1e4]),
    "zeros": np.array([[2.0, 0, 3, 4], [0, 5, 0, 1], [0, 0, 0, 0]]),
    "strange": np.array([np.nan, np.inf, -np.inf, 2]),
    "mask": _rng.random((3, 4)) < 0.5,
    "repeats": np.array([2, 0, 2, 2, 1]),
    "pair": np.array([2, 0]),
    "places": _rng.integers(0, 3, (3, 4)),
    "order": _rng.permuted(np.tile(np.arange(4), (3, 1)), axis=1),
    "labels": np.array([3, -100, 0]),
}

ELEMENTWISE = [
    "x + row, x - column, 2 - x, -x, x.add(y, alpha=2), x.sub(y, alpha=3), x.neg()",
    "x * row, x.mul(x), x / column, 2 / x, x.div(y), x.div(y, rounding_mode='floor')",
    "x.remainder(y), x.fmod(y), x % 0.3",
    "unit**x, 2**x, x.pow(3), x.square(), unit**0.5, unit**-0.5, unit**1.7, x**-2",
    "zeros**2.5, zeros**0, zeros ** (tied.abs() + 1), zeros**1",
    "x.exp(), x.exp2(), x.expm1(), unit.log(), unit.log2(), unit.log10(), unit.log1p()",
    "unit.sqrt(), unit.rsqrt(), x.reciprocal(), x.erf(), (x * 4).erfc(), unit.logit(0.2)",
    "x.sin(), x.cos(), x.tan(), unit.asin(), (-unit).acos(), x.atan(), x.tanh(), x.sigmoid()",
    "x.sinh(), x.cosh(), x.asinh(), (unit + 1).acosh(), unit.atanh()",
    "corners.sinh(), corners.asinh(), corners.erfc(), (corners / 9).asin(), (corners / 9).acos()",
    "extremes.sigmoid(), extremes.tanh(), extremes.asinh(), extremes.erfc()",
    "x.atan2(y), x.hypot(y), x.copysign(y), x.logaddexp(y), x.lerp(y, unit)",
    "corners.atan2(corners[:, None] * 0 + 1), (corners * 0 + 3).atan2(corners)",
    "tied.logaddexp(rival), (tied + 3).hypot(rival + 3), tied.copysign(x)",
    "x.floor(), x.ceil(), x.round(), x.round(decimals=1), x.trunc(), x.frac()",
    "tied.sign()",
    "tied.abs(), abs(x), tied.relu()",
    "tied.maximum(rival), tied.minimum(rival), tied.fmax(rival), tied.fmin(rival), tied.max(rival)",
    "tied.clamp(-1, 1), tied.clip(max=0), tied.clamp_min(rival), tied.clamp_max(rival)",
    "tied.maximum(tied * 0), tied.clamp(min=0), tied.relu()",
    "strange.nan_to_num(1.0, 2.0, 3.0), strange.fmax(row)",
    "x.where(mask, row), lib.where(x > 0, x * x, y), x.masked_fill(mask, 2.0)",
    "x * x.detach(), x.clone(), x.contiguous(), x.double(), x.to(y.dtype), y.type_as(x)",
    "x.float().double(), (x * 0 + 1).half().double()",
]

VIEWS = [
    "x.reshape(-1), x.view(1, -1), cube.flatten(1), x.T.reshape_as(x), x.T.view_as(x.T)",
    "cube.permute(1, 2, 0), cube.transpose(0, 2), x.T, cube.mT, x.t(), cube.movedim(0, -1)",
    "column.squeeze(1), x.unsqueeze(1), x.unflatten(1, (2, -1))",
    "column.expand(2, -1, 5), row.expand_as(x), column.broadcast_to(x.shape) * x",
    "x.repeat(2, 1, 3), x.tile((2,)), x.repeat_interleave(2, 0), x.repeat_interleave(3)",
    "x[1:], x[:, ::3], cube[-1, :, 1:4:2], x[:0], x[None, ..., -2:], x.narrow(1, 1, 2)",
    "x.chunk(2, 1), x.select(0, 2), x.unfold(0, 2, 1), cube.flip(0, 2), x.flip(1)[:, ::2]",
    "x.roll(1, 1), x.roll(5)",
    "x.diagonal(), x.diagonal(1), cube.diagonal(-1, 2, 1), row.diag(1), x.tril(), x.triu(1)",
    "[signal.unfold(2, size, step) for size in (1, 3, 20) for step in (1, 3, 4)]",
    "lib.cat([x, y, column], 1), lib.stack([x, y, x], 1), x.split([1, x.size(1) - 1], 1)",
]

INDEXING = [
    "x[repeats], x[:, repeats], x[repeats, repeats - 3], cube[:, repeats, 1:], x[pair[0]]",
    "x.gather(0, places), x.take_along_dim(places, 1), x.index_select(1, repeats)",
    "x.index_put((pair,), row), x.index_put((repeats,), wide.T, True)",
    "x.index_put((mask,), row[0]), x.masked_scatter(mask, cube)",
    "x.index_add(0, repeats, wide.T), x.index_copy(0, pair, cube[:, 0])",
    "x.index_fill(1, repeats, 2.0)",
    "x.scatter(1, order[:, :2], y[:, :2]), x.scatter(0, places, 1.0), x.scatter_add(0, places, y)",
    "[x.scatter_reduce(0, places, y, how, include_self=own) "
    "for how in ('sum', 'mean', 'prod', 'amax', 'amin') for own in (True, False)]",
    "[tied.scatter_reduce(0, places, rival, how) for how in ('prod', 'amax', 'amin')]",
    "x.slice_scatter(y[:, 1::2], 1, 1, None, 2), x.select_scatter(row, 0, 1)",
]

REDUCTIONS = [
    "cube.sum(), cube.sum((0, 2), True), cube.mean(1), cube.prod(), cube.prod(1, True)",
    "zeros.prod(1), zeros.prod(0), zeros.cumprod(1)",
    "cube.var(), cube.var((0, 1), correction=0), cube.std(2, keepdim=True), zeros.std(1)",
    "[(x.norm(p, 1), zeros.norm(p, 1)) for p in (1, 2, 3)], tied.norm(float('inf'), 1), x.norm(-2)",
    "tied.amax(1), tied.amin(0, True), plateaus.amax((0, 3)), tied.max(), tied.min()",
    "tied.max(1), tied.min(0, True), plateaus.max(2), tied.amax(1)",
    "tied.median(), x.median(1), x.median()",
    "cube.softmax(1), cube.log_softmax(-1), cube.logsumexp((0, 2))",
    "tied.softmax(1), extremes.log_softmax(0), tied.masked_fill(tied < 0, -1e999).softmax(1)",
    "cube.cumsum(1), x.cumprod(0), x.logcumsumexp(1), tied.cummax(1), tied.cummin(0)",
    "x.sort(0), tied.sort(dim=1, descending=True, stable=True), x.topk(2), x.topk(1, 0, False)",
]

PRODUCTS = [
    "x @ wide, cube.matmul(wide), x.mv(row), row @ wide, row.dot(row), x.mm(x.T)",
    "x @ matrix, x @ matrix.T, cube.bmm(cube.mT), row.outer(column[:, 0])",
    "row.addmm(x, matrix, beta=2, alpha=3), x.baddbmm(cube, matrix.expand(cube.size(0), -1, -1))",
    "lib.einsum('bij,jk,ij->bk', cube, wide, x), lib.einsum('ii->', matrix)",
]

ACTIVATIONS = [
    f"[F.{name}(z) for z in (x, corners, extremes)]"
    for name in """celu elu gelu hardswish hardtanh leaky_relu logsigmoid mish relu
        relu6 selu sigmoid silu softplus softsign tanh""".split()  # noqa: SIM905
]

FUNCTIONAL = [
    "F.gelu(x, approximate='tanh'), F.glu(x), F.prelu(tied, row), F.dropout(x, training=False)",
    "F.softmax(x, 0), F.log_softmax(x, 1), F.linear(x, matrix, row), F.embedding(repeats, x)",
    "F.bilinear(x, y, matrix.expand(4, 4, 4), row), F.embedding_bag(places, x, mode='max')",
    "F.layer_norm(cube, (4,), row, row), F.rms_norm(cube, (3, 4), x), F.group_norm(image, 2, row)",
    "F.instance_norm(image, weight=row), F.batch_norm(image, row.detach(), row.detach() ** 2, row)",
    "F.normalize(x), F.cosine_similarity(x, y)",
    "[F.pad(image, (2, 1, 0, 3), how) for how in ('constant', 'reflect', 'replicate', 'circular')]",
    "F.pad(x, (-1, 2), value=3.0), F.fold(F.unfold(image, 3, 1, 1, 2) ** 2, (7, 6), 3, 1, 1, 2)",
    "F.pixel_unshuffle(F.pixel_shuffle(image, 2)[..., :6], 2)",
    "[F.interpolate(image, (5, 9), mode=m) for m in ('nearest', 'bilinear', 'bicubic', 'area')]",
    "F.conv2d(image, kernel, row, groups=2), F.conv2d(image, kernel, None, 2, (2, 1), (1, 3), 2)",
    "F.conv1d(signal[:, :2], kernel[..., 0], stride=4)",
    "F.conv3d(volume, kernel[:, :, None], padding=1, groups=2)",
    "F.conv_transpose2d(image, kernel, None, 2, 1, 1), F.conv_transpose1d(cube.mT, kernel[..., 0])",
    "F.conv_transpose3d(volume, kernel[:, :, None], groups=2)",
    "F.max_pool2d(plateaus, 2), F.max_pool2d(plateaus, 3, 2, 1, ceil_mode=True)",
    "F.max_pool1d(plateaus[0], 2, 1, 0, 2), F.max_pool3d(plateaus, 2, return_indices=True)",
    "F.avg_pool1d(signal, 20, 7), F.avg_pool2d(image, 3, 2, 1, True, False)",
    "F.avg_pool3d(image, 2)",
    "F.adaptive_max_pool1d(plateaus[0], 4), F.adaptive_max_pool2d(plateaus, (3, 2))",
    "F.adaptive_max_pool3d(plateaus, 2), F.adaptive_avg_pool1d(signal, 7)",
    "F.adaptive_avg_pool2d(image, (3, 2)), F.adaptive_avg_pool3d(volume, 1)",
    "F.scaled_dot_product_attention(image, image.flip(2), image * 2, is_causal=True)",
    "F.scaled_dot_product_attention(x, matrix, wide, mask & (places != 0)[:, :1])",
    "F.cross_entropy(x, labels), F.cross_entropy(x, unit), F.nll_loss(x, labels, reduction='none')",
    "F.cross_entropy(cube, places[:2], reduction='sum'), F.mse_loss(x, y), F.l1_loss(tied, rival)",
    "F.binary_cross_entropy_with_logits(tied * 400, unit)",
]

METHODS = ELEMENTWISE + VIEWS + INDEXING + REDUCTIONS + PRODUCTS

# Each with the shape of its input.
LAYERS = [
    ("nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 2, False))", (5, 4)),
    ("nn.Sequential(nn.LayerNorm(4), nn.RMSNorm((3, 4)), nn.PReLU(3))", (5, 3, 4)),
    ("nn.Sequential(nn.InstanceNorm2d(4, affine=True), nn.GroupNorm(2, 4))", (5, 4, 3, 2)),
    (
        "nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), "
        "nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 4, 2), nn.Flatten(), nn.Linear(8, 2))",
        (5, 3, 12, 8),
    ),
    ("nn.Conv1d(4, 6, 3, padding=2, groups=2, padding_mode='reflect')", (5, 4, 7)),
    ("nn.Sequential(nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.Upsample(None, 2))", (5, 4, 3, 3)),
    ("nn.TransformerEncoderLayer(4, 2, 6, activation='gelu', norm_first=True)", (5, 3, 4)),
    ("nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 2)", (5, 3, 4)),
    ("nn.RNN(3, 4, 2, nonlinearity='relu')", (5, 2, 3)),
    ("nn.GRU(3, 4, batch_first=True, bidirectional=True)", (5, 6, 3)),
    ("nn.LSTM(3, 4, 2)", (5, 2, 3)),
    ("nn.LSTMCell(3, 4)", (5, 3)),
    ("nn.GRUCell(3, 4)", (5, 3)),
]
