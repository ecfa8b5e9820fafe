"""Convolutions: a contraction over windows. The weight's rank says how many axes they span."""

from __future__ import annotations

import math

from luminal.errors import GraphError, ShapeError
from luminal.ir.dims import Shape
from luminal.nn.module import Module, Parameter, optional
from luminal.nn.padding import pad
from luminal.nn.windows import Ints, Padding, Sides, padded, per_axis, sides, windows
from luminal.tensor.arithmetic import promoted
from luminal.tensor.contraction import contract
from luminal.tensor.joining import spread
from luminal.tensor.promotion import result_type
from luminal.tensor.tensor import Tensor


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    count = _spatial_axes(x, weight, groups, transposed=False)
    x, weight = promoted(result_type(x, weight), x, weight)
    kernel, channels = weight.shape[2:], x.ndim - count - 1
    stride, dilation = per_axis(stride, count, "stride"), per_axis(dilation, count, "dilation")
    x = padded(x, _sides(padding, kernel, stride, dilation))
    # (batch, groups, 1, *places, inputs, *kernel) meets (groups, outputs, *ones, inputs, *kernel).
    patches = windows(x, kernel, stride, dilation).unflatten(channels, (groups, 1, weight.shape[1]))
    filters = weight.reshape(groups, weight.shape[0] // groups, *[1] * count, *weight.shape[1:])
    result = contract(patches.movedim(channels + 2, -count - 1), filters, count + 1)
    result = result.flatten(channels, channels + 1)
    return result if bias is None else result + bias.reshape(weight.shape[0], *[1] * count)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """A plain convolution, with the kernel reversed, of the input spread out by the stride."""
    count = _spatial_axes(x, weight, groups, transposed=True)
    stride, dilation = per_axis(stride, count, "stride"), per_axis(dilation, count, "dilation")
    extra = per_axis(output_padding, count, "output_padding")
    border = []
    for i, (before, after) in enumerate(sides(padding, count)):
        x = spread(x, x.ndim - count + i, stride[i])
        reach = dilation[i] * (weight.shape[2 + i] - 1)
        border.append((reach - before, reach - after + extra[i] - (stride[i] - 1)))
    swapped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return conv(x, swapped.flip(range(-count, 0)), bias, 1, border, dilation, groups)


def _spatial_axes(x: Tensor, weight: Tensor, groups: int, *, transposed: bool) -> int:
    count = weight.ndim - 2
    fits = count > 0 and x.ndim - count in (1, 2) and groups > 0 and weight.shape[0] % groups == 0
    if not fits or x.shape[-count - 1] != (
        weight.shape[0] if transposed else weight.shape[1] * groups
    ):
        layout = "(in, out / groups, *kernel)" if transposed else "(out, in / groups, *kernel)"
        raise ShapeError(
            f"An input of {list(x.shape)} does not fit a weight of {list(weight.shape)}, "
            f"which is {layout}, with groups={groups}."
        )
    return count


def _sides(
    padding: Padding | str, kernel: Shape, stride: tuple[int, ...], dilation: tuple[int, ...]
) -> list[Sides]:
    if not isinstance(padding, str):
        return sides(padding, len(kernel))
    if padding == "valid":
        return sides(0, len(kernel))
    if padding != "same" or set(stride) != {1}:
        raise GraphError(f"padding is {padding!r}; use numbers, 'valid', or 'same' with stride 1.")
    reaches = (gap * (size - 1) for size, gap in zip(kernel, dilation, strict=True))
    return [(reach // 2, reach - reach // 2) for reach in reaches]


def _parameters(
    outer: int, inner: int, kernel: tuple[int, ...], groups: int, biases: int | None
) -> tuple[Parameter, Parameter | None]:
    if groups < 1 or outer % groups or inner % groups:
        raise ShapeError(f"{outer} and {inner} channels do not divide into {groups} groups.")
    scale = max(inner // groups * math.prod(kernel), 1) ** -0.5
    weight = Parameter(outer, inner // groups, *kernel, spread=scale)
    return weight, None if biases is None else Parameter(biases, spread=scale)


class _Conv(Module):
    axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        kernel = per_axis(kernel_size, self.axes, "kernel_size")
        self.stride = per_axis(stride, self.axes, "stride")
        self.dilation = per_axis(dilation, self.axes, "dilation")
        self.padding = _sides(padding, kernel, self.stride, self.dilation)
        self.groups, self.mode = groups, "constant" if padding_mode == "zeros" else padding_mode
        biases = out_channels if bias else None
        self.weight, self.bias = _parameters(out_channels, in_channels, kernel, groups, biases)

    def forward(self, x: Tensor) -> Tensor:
        x = pad(x, [amount for pair in reversed(self.padding) for amount in pair], self.mode)
        weight, bias = self.weight.like(x), optional(self.bias, x)
        return conv(x, weight, bias, self.stride, 0, self.dilation, self.groups)


class _ConvTranspose(Module):
    axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
    ) -> None:
        kernel = per_axis(kernel_size, self.axes, "kernel_size")
        self.settings = stride, padding, output_padding, groups, dilation
        biases = out_channels if bias else None
        self.weight, self.bias = _parameters(in_channels, out_channels, kernel, groups, biases)

    def forward(self, x: Tensor) -> Tensor:
        return conv_transpose(x, self.weight.like(x), optional(self.bias, x), *self.settings)


class Conv1d(_Conv):
    axes = 1


class Conv2d(_Conv):
    axes = 2


class Conv3d(_Conv):
    axes = 3


class ConvTranspose1d(_ConvTranspose):
    axes = 1


class ConvTranspose2d(_ConvTranspose):
    axes = 2


class ConvTranspose3d(_ConvTranspose):
    axes = 3
