"""Normalisation. ONNX's own bodies find a variance as E[x²] − E[x]², which cancels."""

from collections.abc import Sequence

from luminal.errors import UnsupportedError
from luminal.importers.onnx.files import dtype_of
from luminal.importers.onnx.matching import fitted, matched
from luminal.importers.onnx.operators.registry import lowers
from luminal.nn import functional as F
from luminal.tensor.arithmetic import where
from luminal.tensor.joining import pad_axis
from luminal.tensor.promotion import promote_types, widened
from luminal.tensor.shapes import axis_of
from luminal.tensor.tensor import Tensor


@lowers("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    stashed, axes = dtype_of(stash_type), range(axis_of(x.shape, axis), x.ndim)
    wide = x.to(promote_types(x.dtype, stashed).wide)
    scale, bias = fitted(scale, x.shape), None if bias is None else fitted(bias, x.shape)
    result = F.layer_norm(wide, x.shape[axis:], scale, bias, epsilon)
    inverse = (wide.var(axes, correction=0, keepdim=True) + epsilon).rsqrt()
    return result.to(x.dtype), wide.mean(axes, keepdim=True).to(stashed), inverse.to(stashed)


@lowers("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = x.to(promote_types(x.dtype, dtype_of(stash_type)).wide)
    shape = x.shape[axis_of(x.shape, axis) :]
    return F.rms_norm(wide, shape, fitted(scale, x.shape), epsilon).to(scale.dtype)


@lowers("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    if not spatial:
        raise UnsupportedError("It has statistics for each place, not for each channel.")
    rows = matched(x.unsqueeze(1) if x.ndim == 1 else x, 1, scale.size(0))
    running: list[Tensor] = []
    if training_mode:
        wide, axes = rows.to(x.dtype.wide), [0, *range(2, x.ndim)]
        before, (mean, variance) = (mean, variance), (wide.mean(axes), wide.var(axes, correction=0))
        pairs = zip(before, (mean, variance), strict=True)
        running = [new.lerp(old, momentum).to(old.dtype) for old, new in pairs]
    return F.batch_norm(rows, mean, variance, scale, bias, eps=epsilon).reshape(x.shape), *running


@lowers("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.instance_norm(matched(x, 1, scale.size(0)), weight=scale, bias=bias, eps=epsilon)


@lowers("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if scale.shape == (num_groups,):  # Before opset 21 these were given for each group.
        scale, bias = (y.repeat_interleave(x.size(1) // num_groups) for y in (scale, bias))
    wide = matched(x, 1, scale.size(0)).to(promote_types(x.dtype, dtype_of(stash_type)))
    return F.group_norm(wide, num_groups, scale, bias, epsilon).to(x.dtype)


@lowers("MeanVarianceNormalization")
@widened
def standardise(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    return (x - x.mean(axes, keepdim=True)) / (x.std(axes, correction=0, keepdim=True) + epsilon)


@lowers("LpNormalization")
@widened
def lp_normalise(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = x.norm(p, axis, keepdim=True)
    return where(norm == 0, 0, x / norm)


@lowers("LRN")
@widened
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    nearby = pad_axis(x * x, 1, (size - 1) // 2, size // 2).unfold(1, size, 1).sum(-1)
    return x / (bias + nearby * (alpha / size)) ** beta
