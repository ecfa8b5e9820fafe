"""Convolution and pooling, and their inverses."""

import math
from collections.abc import Sequence

from luminal.errors import ShapeError, UnsupportedError
from luminal.importers.onnx import folding
from luminal.importers.onnx.matching import matched
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.ops import Op
from luminal.nn import convolution, pooling
from luminal.nn.windows import Sides, padded, windows
from luminal.tensor.gathering import write
from luminal.tensor.joining import positions
from luminal.tensor.promotion import widened
from luminal.tensor.tensor import Tensor


def explicit_sides(pads: Sequence[int], count: int) -> list[Sides]:
    """ONNX lists what comes before each axis, and then what comes after each."""
    if len(pads) not in (0, 2 * count):
        raise ShapeError(f"Its pads {list(pads)} are not two for each of {count} axes.")
    return list(zip(pads[:count], pads[count:], strict=True)) or [(0, 0)] * count


def _spans(kernel: Sequence[Dim], dilations: Sequence[int]) -> list[Dim]:
    gaps = dilations or [1] * len(kernel)
    return [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]


def _halved(total: Dim, *, extra_after: bool) -> Sides:
    return (total // 2, total - total // 2) if extra_after else (total - total // 2, total // 2)


def _is_same(auto_pad: str) -> bool:
    kinds = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    return choose("auto_pad", auto_pad, kinds)


def _sides(
    x: Tensor, spans: Sequence[Dim], strides: Sequence[int], pads: Sequence[int], auto_pad: str
) -> list[Sides]:
    if not _is_same(auto_pad):
        return explicit_sides(pads if auto_pad == "NOTSET" else (), len(spans))
    sides = []
    for size, span, step in zip(x.shape[2:], spans, strides or [1] * len(spans), strict=True):
        total = dims.maximum((dims.ceil_div(size, step) - 1) * step + span - size, 0)
        sides.append(_halved(total, extra_after=auto_pad == "SAME_UPPER"))
    return sides


@lowers("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    x = matched(x, 1, weight.size(1) * group)
    sides = _sides(x, _spans(weight.shape[2:], dilations), strides, pads, auto_pad)
    return convolution.conv(x, weight, bias, strides or 1, sides, dilations or 1, group)


@lowers("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[Dim] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    x, count = matched(x, 1, weight.size(0)), weight.ndim - 2
    strides, extra = strides or [1] * count, output_padding or [0] * count
    sides = explicit_sides(pads if auto_pad == "NOTSET" else (), count)
    if _is_same(auto_pad) or output_shape:
        for i, span in enumerate(_spans(weight.shape[2:], dilations)):
            size = x.shape[2 + i]
            wanted = output_shape[i - count] if output_shape else size * strides[i]
            total = (size - 1) * strides[i] + extra[i] + span - wanted
            before = dims.maximum(_halved(total, extra_after=auto_pad == "SAME_UPPER")[0], 0)
            sides[i] = before, total - before
    return convolution.conv_transpose(x, weight, bias, strides, sides, extra, group, dilations or 1)


@lowers("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
) -> tuple[Tensor, Tensor]:
    sides = _sides(x, _spans(kernel_shape, dilations), strides, pads, auto_pad)
    layout = kernel_shape, strides or 1, sides, dilations or 1
    values, place = pooling.max_pool(
        len(kernel_shape), x, *layout, ceil_mode=bool(ceil_mode), return_indices=True
    )
    if storage_order:
        rest, place = place, place.new_zeros(())
        for size in reversed(x.shape[2:]):
            rest, place = rest // size, place * size + rest % size
    plane = positions(values, 0) * x.shape[1] + positions(values, 1)
    return values, plane * dims.product(x.shape[2:]) + place


@lowers("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        raise UnsupportedError(
            "Runtimes disagree on its divisor when it has dilations, ceil_mode and "
            "count_include_pad; pad its input instead."
        )
    sides = _sides(x, _spans(kernel_shape, dilations), strides, pads, auto_pad)
    layout = kernel_shape, strides or 1, sides, bool(ceil_mode), bool(count_include_pad)
    return pooling.avg_pool(len(kernel_shape), x, *layout, dilation=dilations or 1)


@lowers("LpPool")
@widened
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    sides = _sides(x, _spans(kernel_shape, dilations), strides, pads, auto_pad)
    layout = kernel_shape, strides or 1, sides, bool(ceil_mode)
    total = pooling.avg_pool(
        len(kernel_shape), x.abs() ** p, *layout, divisor_override=1, dilation=dilations or 1
    )
    return total ** (1 / p)


@lowers("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.ndim), keepdim=True) if x.ndim > 2 else x


@lowers("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(range(2, x.ndim), keepdim=True) if x.ndim > 2 else x


@lowers("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return x.norm(p, range(2, x.ndim), keepdim=True) if x.ndim > 2 else x.abs()


@lowers("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    count = len(kernel_shape)
    axes = zip(
        x.shape[2:], kernel_shape, strides or [1] * count, explicit_sides(pads, count), strict=True
    )
    shape = [*x.shape[:2], *((n - 1) * step + k - a - b for n, k, step, (a, b) in axes)]
    if output_shape is not None:
        shape = folding.sizes(output_shape)
    return write(x.new_zeros(dims.product(shape)), [0], [indices], x).reshape(shape)


@lowers("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    image, block = folding.sizes(image_shape), folding.integers(block_shape)
    sides, ones = explicit_sides(pads, len(image)), [1] * len(image)
    canvas = [before + size + after for size, (before, after) in zip(image, sides, strict=True)]
    places = x.graph.arange(dims.product(canvas)).reshape(canvas)
    targets = windows(places, block, strides or ones, dilations or ones).reshape(
        -1, math.prod(block)
    )
    columns = matched(x, 2, targets.shape[0]).unflatten(1, (-1, math.prod(block)))
    blank = x.new_zeros(*columns.shape[:2], places.numel())
    filled = write(blank, [2], [targets.T], columns, Op.ADD).unflatten(2, canvas)
    return padded(filled, [(-before, -after) for before, after in sides])
