"""Pooling over the last `count` axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.ir.marks import Mark
from luminal.nn.windows import Ints, Padding, Sides, check_rank, padded, per_axis, sides, windows
from luminal.tensor.arithmetic import where
from luminal.tensor.joining import positions
from luminal.tensor.ordering import Found
from luminal.tensor.promotion import float_type
from luminal.tensor.tensor import Tensor


@dataclass(frozen=True)
class _Layout:
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: list[Sides]
    overhang: list[Sides]
    """How far `ceil_mode` lets the last window reach beyond the padding."""

    @property
    def axes(self) -> range:
        return range(-len(self.kernel), 0)

    def windows(self, x: Tensor, padding: float, overhang: float) -> Tensor:
        x = padded(padded(x, self.padding, padding), self.overhang, overhang)
        return windows(x, self.kernel, self.stride, self.dilation)


def _layout(
    count: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Padding,
    dilation: Ints,
    ceil_mode: bool,
) -> _Layout:
    check_rank(x, count)
    kernel, border = list(per_axis(kernel_size, count, "kernel_size")), sides(padding, count)
    steps, gaps = per_axis(stride or kernel, count, "stride"), per_axis(dilation, count, "dilation")
    overhang: list[Sides] = [(0, 0)] * count
    for i, (before, after) in enumerate(border if ceil_mode else ()):
        size, span = x.shape[i - count], gaps[i] * (kernel[i] - 1) + 1
        slack = before + size + after - span
        # The last window starts within the input, never in the padding after it.
        last = dims.minimum(dims.ceil_div(slack, steps[i]), (before + size - 1) // steps[i])
        if last == 0 and isinstance(slack, int) and slack < 0:
            # Global pooling is often written as one huge window. Only its start meets anything.
            kernel[i] += slack // gaps[i]
            slack %= gaps[i]
        overhang[i] = 0, last * steps[i] - slack
    return _Layout(tuple(kernel), steps, gaps, border, overhang)


def max_pool(
    count: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | Found:
    """An index counts through the pooled axes of `x` in row-major order."""
    layout = _layout(count, x, kernel_size, stride, padding, dilation, ceil_mode)
    patches = layout.windows(x, x.dtype.lowest, x.dtype.lowest)
    greatest = patches.amax(layout.axes, keepdim=True, tie=Mark.FIRST)
    if not return_indices:
        return greatest.squeeze(layout.axes)
    plane, nowhere = x.shape[-count:], DType.INT64.finite_range[1]
    places = layout.windows(x.graph.arange(dims.product(plane)).reshape(plane), nowhere, nowhere)
    indices = where((patches == greatest) | patches.isnan(), places, nowhere).amin(layout.axes)
    return Found(greatest.squeeze(layout.axes), indices)


def avg_pool(
    count: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Ints = 1,
) -> Tensor:
    layout = _layout(count, x, kernel_size, stride, padding, dilation, ceil_mode)
    wide = x.to(float_type(x.dtype).wide)
    divisor: Tensor | int = divisor_override or math.prod(layout.kernel)
    uncounted = layout.overhang if count_include_pad else layout.overhang + layout.padding
    if divisor_override is None and any(pair != (0, 0) for pair in uncounted):
        ones = wide.new_ones(x.shape[-count:])
        divisor = layout.windows(ones, count_include_pad, 0).sum(layout.axes)
    return (layout.windows(wide, 0, 0).sum(layout.axes) / divisor).to(float_type(x.dtype))


def adaptive_avg_pool(count: int, x: Tensor, output_size: Dim | Sequence[Dim | None]) -> Tensor:
    result = x.to(float_type(x.dtype).wide)
    for axis, bins in _resized_axes(count, x, output_size):
        grouped, sizes = _binned(result, axis, bins, 0)
        result = grouped.sum(axis + 1) / sizes
    return result.to(float_type(x.dtype))


def adaptive_max_pool(count: int, x: Tensor, output_size: Dim | Sequence[Dim | None]) -> Tensor:
    for axis, bins in reversed(_resized_axes(count, x, output_size)):
        x = _binned(x, axis, bins, x.dtype.lowest)[0].amax(axis + 1, tie=Mark.FIRST)
    return x


def _resized_axes(count: int, x: Tensor, size: Dim | Sequence[Dim | None]) -> list[tuple[int, Dim]]:
    check_rank(x, count)
    sizes: Sequence[Dim | None] = per_axis(size, count, "output_size")
    wanted = enumerate(sizes, x.ndim - count)
    return [(axis, bins) for axis, bins in wanted if bins is not None and bins != x.shape[axis]]


def _binned(x: Tensor, axis: int, bins: Dim, filler: float) -> tuple[Tensor, Tensor | Dim]:
    """`x` with `axis` split into bins and their elements, and how many each bin has."""
    size = x.shape[axis]
    if size % bins == 0:
        return x.unflatten(axis, (bins, size // bins)), size // bins
    # Uneven bins overlap, so each sees the whole axis through a mask.
    x = x.unsqueeze(axis).expand(*x.shape[:axis], bins, *x.shape[axis:])
    number, place = positions(x, axis), positions(x, axis + 1)
    start, end = number * size // bins, ((number + 1) * size + (bins - 1)) // bins
    inside = (place >= start) & (place < end)
    return x.masked_fill(~inside, filler), (end - start).squeeze(axis + 1)
