"""Cutting an image into columns of patches, and adding them back together."""

from __future__ import annotations

from collections.abc import Sequence

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.nn.windows import Ints, check_rank, padded, per_axis, sides, windows
from luminal.tensor.tensor import Tensor


def unfold(
    x: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """From `(..., channels, height, width)` to `(..., channels × kernel, places)`."""
    check_rank(x, 2)
    patches = windows(
        padded(x, sides(padding, 2)),
        per_axis(kernel_size, 2, "kernel_size"),
        per_axis(stride, 2, "stride"),
        per_axis(dilation, 2, "dilation"),
    )
    return patches.flatten(-4, -3).movedim(-3, -1).flatten(-4, -2)


def fold(
    x: Tensor,
    output_size: Dim | Sequence[Dim],
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    """Each element is added at the place that `unfold` would have taken it from."""
    sizes: Sequence[Dim] = per_axis(output_size, 2, "output_size")
    height, width = sizes
    top, left = per_axis(padding, 2, "padding")
    plane = (height + 2 * top, width + 2 * left)
    places = x.graph.arange(dims.product(plane)).reshape(1, *plane)
    taken = unfold(places, kernel_size, dilation, 0, stride)
    columns = x.reshape(*x.shape[:-2], -1, *taken.shape).flatten(-2)
    summed = x.new_zeros(*columns.shape[:-1], places.numel()).index_add(-1, taken, columns)
    return summed.unflatten(-1, plane).narrow(-2, top, height).narrow(-1, left, width)
