"""Normalisation. A variance takes two passes: the mean, then the squared differences from it."""

from __future__ import annotations

from collections.abc import Sequence

from luminal.errors import ShapeError
from luminal.ir.dims import Dim
from luminal.nn.module import Buffer, Module, Parameter, optional
from luminal.tensor.promotion import widened
from luminal.tensor.shapes import Axes, as_shape, axis_of
from luminal.tensor.tensor import Tensor


@widened
def layer_norm(
    x: Tensor,
    normalized_shape: Dim | Sequence[Dim],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _affine(_standardised(x, _last_axes(x, normalized_shape), eps), weight, bias)


@widened
def rms_norm(
    x: Tensor,
    normalized_shape: Dim | Sequence[Dim],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    eps = (2.0**-52 if x.dtype == "float64" else 2.0**-23) if eps is None else eps
    return _affine(_unit_power(x, _last_axes(x, normalized_shape), eps), weight, None)


@widened
def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if num_groups < 1 or x.size(1) % num_groups != 0:
        raise ShapeError(f"The channels of {list(x.shape)} do not form {num_groups} groups.")
    centred = x - _by_channel(_group_means(x, num_groups), x)
    scales = (_group_means(centred * centred, num_groups) + eps).rsqrt()
    return _affine(centred * _by_channel(scales, x), weight, bias, trailing=x.ndim - 2)


def instance_norm(
    x: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    if not isinstance(channels := x.size(1), int):
        raise ShapeError(f"instance_norm needs a fixed number of channels, not {list(x.shape)}.")
    return group_norm(x, channels, weight, bias, eps)


@widened
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """As in inference: by the running statistics, never those of the batch."""
    scale = _affine((running_var.to(x.dtype) + eps).rsqrt(), weight, None)
    trailing = x.ndim - 1 - axis_of(x.shape, 1)
    return _affine(_affine(x, None, -running_mean, trailing), scale, bias, trailing)


@widened
def normalize(x: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    return x * x.norm(p, dim, keepdim=True).maximum(eps).reciprocal()


@widened
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    shape = (x1 + x2).shape
    a, b = (normalize(x.to(x1.dtype).expand(shape), 2, dim, eps) for x in (x1, x2))
    return (a * b).sum(dim)


def _last_axes(x: Tensor, sizes: Dim | Sequence[Dim]) -> range:
    shape = as_shape([sizes])
    if x.shape[-len(shape) :] != shape:
        raise ShapeError(f"Shape {list(x.shape)} does not end in {list(shape)}.")
    return range(-len(shape), 0)


def _unit_power(x: Tensor, axes: range, eps: float) -> Tensor:
    return x * ((x * x).mean(axes, keepdim=True) + eps).rsqrt()


def _standardised(x: Tensor, axes: range, eps: float) -> Tensor:
    return _unit_power(x - x.mean(axes, keepdim=True), axes, eps)


def _group_means(x: Tensor, count: int) -> Tensor:
    """Rows are averaged first. That pass reads all channels as one axis, so it fills the vectors
    however narrow a group is, and leaves `x` in the layout that convolutions want."""
    groups = (x.mean(-1) if x.ndim > 2 else x).unflatten(1, (count, -1))
    return groups.mean(range(2, groups.ndim))


def _by_channel(groups: Tensor, x: Tensor) -> Tensor:
    """Each channel's value is stored, so that no pass over `x` has to look up its group."""
    channels = groups.repeat_interleave(x.size(1) // groups.size(1), 1).contiguous(barrier=True)
    return channels.reshape(*x.shape[:2], *[1] * (x.ndim - 2))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing: int = 0) -> Tensor:
    """`x * weight + bias`, which apply to the axes before the last `trailing`."""

    def placed(values: Tensor) -> Tensor:
        return values.to(x.dtype).reshape(values.shape + (1,) * trailing).expand(x.shape)

    x = x if weight is None else x * placed(weight)
    return x if bias is None else x + placed(bias)


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        self.shape = [normalized_shape] if isinstance(normalized_shape, int) else normalized_shape
        self.eps = eps
        self.weight = Parameter(*self.shape, fill=1) if elementwise_affine else None
        self.bias = Parameter(*self.shape) if elementwise_affine and bias else None

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.shape, optional(self.weight, x), optional(self.bias, x), self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
    ) -> None:
        self.shape = [normalized_shape] if isinstance(normalized_shape, int) else normalized_shape
        self.eps = eps
        self.weight = Parameter(*self.shape, fill=1) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.shape, optional(self.weight, x), self.eps)


class GroupNorm(Module):
    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        self.groups, self.eps = num_groups, eps
        self.weight = Parameter(num_channels, fill=1) if affine else None
        self.bias = Parameter(num_channels) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = optional(self.weight, x), optional(self.bias, x)
        return group_norm(x, self.groups, weight, bias, self.eps)


class InstanceNorm(GroupNorm):
    def __init__(self, num_features: int, eps: float = 1e-5, *, affine: bool = False) -> None:
        super().__init__(num_features, num_features, eps, affine)


class BatchNorm(Module):
    def __init__(self, num_features: int, eps: float = 1e-5, *, affine: bool = True) -> None:
        self.eps = eps
        self.weight = Parameter(num_features, fill=1) if affine else None
        self.bias = Parameter(num_features) if affine else None
        self.running_mean = Buffer(num_features)
        self.running_var = Buffer(num_features, fill=1)

    def forward(self, x: Tensor) -> Tensor:
        statistics = self.running_mean.like(x), self.running_var.like(x)
        weight, bias = optional(self.weight, x), optional(self.bias, x)
        return batch_norm(x, *statistics, weight, bias, eps=self.eps)
