"""Convolutions, pooling, resizing, norms and recurrent layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from luminal.errors import UnsupportedError
from luminal.importers.pytorch.operators.table import Table
from luminal.ir.dims import Dim
from luminal.nn import functional as F
from luminal.nn import pooling, recurrence
from luminal.nn.convolution import conv, conv_transpose
from luminal.tensor.tensor import Tensor


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    stride, padding, dilation, transposed, output_padding, groups = settings
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


def _max_pool(count: int, x: Tensor, *settings: Any, return_indices: bool = False) -> Any:
    *window, ceil_mode = settings
    return pooling.max_pool(count, x, *window, ceil_mode=ceil_mode, return_indices=return_indices)


def _upsample(mode: str, antialias: bool, x: Tensor, size: Any, *settings: Any) -> Tensor:
    """The factors come as one list or one by one, and where given they place the samples."""
    corners, *scales = (False, *settings) if "nearest" in mode else settings
    factors = scales[0] if isinstance(scales[0], Sequence) else None if None in scales else scales
    return F.interpolate(x, None if factors else size, factors, mode, corners, antialias=antialias)


def _statistics(x: Tensor, axes: Sequence[int], eps: float, keepdim: bool) -> list[Tensor]:
    """The mean and the reciprocal deviation, which the native norms keep for the backward pass."""
    x = x.to(x.dtype.wide)
    return [x.mean(axes, keepdim), (x.var(axes, False, keepdim) + eps).rsqrt()]


def _layer_norm(
    x: Tensor, shape: Sequence[Dim], weight: Any, bias: Any, eps: float
) -> list[Tensor]:
    axes = range(-len(shape), 0)
    return [F.layer_norm(x, shape, weight, bias, eps), *_statistics(x, axes, eps, True)]


def _group_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> list[Tensor]:
    *_sizes, groups, eps = settings
    grouped = x.unflatten(1, (groups, -1))
    axes = range(2, grouped.ndim)
    return [F.group_norm(x, groups, weight, bias, eps), *_statistics(grouped, axes, eps, False)]


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, _momentum: float, eps: float
) -> list[Tensor]:
    return [F.batch_norm(x, mean, var, weight, bias, eps=eps), x.new_zeros(0), x.new_zeros(0)]


def _batch_statistics(x: Tensor, weight: Any, bias: Any, *settings: Any) -> list[Tensor]:
    """A batch norm that keeps no running statistics mixes the rows, in any mode."""
    *_, eps = settings
    axes = [0, *range(2, x.ndim)]
    mean, var = (wide := x.to(x.dtype.wide)).mean(axes), wide.var(axes, False)
    return [F.batch_norm(x, mean, var, weight, bias, eps=eps), mean, (var + eps).rsqrt()]


def _in_training(*_: Any) -> NoReturn:
    raise UnsupportedError("It updates its running statistics; call eval() on the module.")


def _instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, var: Any, *settings: Any
) -> Tensor:
    """PyTorch would fold the batch into the channels, which hides that rows stay apart."""
    own_statistics, _momentum, eps, _cudnn = settings
    if not own_statistics:
        return F.batch_norm(x, mean, var, weight, bias, eps=eps)
    if mean is not None:
        _in_training()
    return F.instance_norm(x, weight=weight, bias=bias, eps=eps)


def _recurrent(kind: recurrence.Kind, x: Tensor, start: Any, flat: Any, *settings: Any) -> Any:
    has_biases, depth, dropout, training, bidirectional, batch_first = settings
    if training and dropout:
        raise UnsupportedError("Its dropout is random; call eval() on the module.")
    directions = 2 if bidirectional else 1
    each, cells = len(flat) // (depth * directions), []
    for first in range(0, len(flat), each):
        given, recalled, *rest = flat[first : first + each]
        cells.append(
            recurrence.Cell(kind, given, recalled, *([] if has_biases else [None] * 2), *rest)
        )
    layers = [cells[first : first + directions] for first in range(0, len(cells), directions)]
    return recurrence.run(layers, x, [start] if isinstance(start, Tensor) else start, batch_first)


def _per_rank(count: int) -> Table:
    linear = ("linear", "bilinear", "trilinear")[count - 1]
    return {
        f"conv{count}d": conv,
        f"avg_pool{count}d": partial(pooling.avg_pool, count),
        f"max_pool{count}d": partial(_max_pool, count),
        f"max_pool{count}d_with_indices": partial(_max_pool, count, return_indices=True),
        f"adaptive_avg_pool{count}d": partial(pooling.adaptive_avg_pool, count),
        f"_adaptive_avg_pool{count}d": partial(pooling.adaptive_avg_pool, count),
        f"adaptive_max_pool{count}d": lambda x, size: [pooling.adaptive_max_pool(count, x, size)],
        f"upsample_nearest{count}d": partial(_upsample, "nearest", False),
        f"_upsample_nearest_exact{count}d": partial(_upsample, "nearest-exact", False),
        f"upsample_{linear}{count}d": partial(_upsample, linear, False),
    }


OPERATORS: Table = {
    **_per_rank(1),
    **_per_rank(2),
    **_per_rank(3),
    "convolution": _convolution,
    "im2col": F.unfold,
    "col2im": F.fold,
    "upsample_bicubic2d": partial(_upsample, "bicubic", False),
    "_upsample_bicubic2d_aa": partial(_upsample, "bicubic", True),
    "_upsample_bilinear2d_aa": partial(_upsample, "bilinear", True),
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit.no_stats": _batch_statistics,
    "_native_batch_norm_legit_functional": _in_training,
    "instance_norm": _instance_norm,
    "native_group_norm": _group_norm,
    "native_layer_norm": _layer_norm,
    "rms_norm": F.rms_norm,
    "gru.input": partial(_recurrent, recurrence.GRU),
    "lstm.input": partial(_recurrent, recurrence.LSTM),
    "rnn_relu.input": partial(_recurrent, recurrence.elman("relu")),
    "rnn_tanh.input": partial(_recurrent, recurrence.elman("tanh")),
}
