"""Reading between the elements of a tensor, at places that are data."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from luminal.errors import UnsupportedError
from luminal.importers.onnx.matching import matched
from luminal.importers.onnx.operators.convolution import explicit_sides
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.importers.onnx.operators.resizing import cubic, triangle
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.tensor.arithmetic import where
from luminal.tensor.contraction import einsum
from luminal.tensor.gathering import read
from luminal.tensor.joining import positions
from luminal.tensor.promotion import float_type, widened
from luminal.tensor.tensor import Tensor


class _Tap(NamedTuple):
    place: Tensor
    weight: Tensor


def _nearest(place: Tensor) -> list[_Tap]:
    return [_Tap(place.round(), place.new_ones(()))]


def _around(kernel: Callable[[Tensor], Tensor], reach: int) -> Callable[[Tensor], list[_Tap]]:
    def taps(place: Tensor) -> list[_Tap]:
        neighbours = (place.floor() + offset for offset in range(1 - reach, reach + 1))
        return [_Tap(tap, kernel((tap - place).abs())) for tap in neighbours]

    return taps


_linear, _cubic = _around(triangle, 1), _around(cubic, 2)
_MODES = {"nearest": _nearest, "linear": _linear, "cubic": _cubic}


def _terms(x: Tensor, rows: Tensor, taps: Sequence[Sequence[_Tap]]) -> Iterator[Tensor]:
    """The weighted neighbours in `x[rows]`, with channels last. Those outside `x` are zero."""
    axes = [0, *range(2, x.ndim)]
    for corner in itertools.product(*taps):
        pairs = list(zip(corner, x.shape[2:], strict=True))
        indices = [tap.place.long().clamp(0, size - 1) for tap, size in pairs]
        inside = reduce(Tensor.logical_and, ((t.place >= 0) & (t.place < n) for t, n in pairs))
        weight = reduce(Tensor.mul, (tap.weight for tap in corner))
        yield where(inside.unsqueeze(-1), read(x, axes, [rows, *indices]) * weight.unsqueeze(-1), 0)


@lowers("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    neighbours = choose("mode", mode.removeprefix("bi"), _MODES)
    wide, grid = x.to(float_type(x.dtype).wide), matched(grid, -1, x.ndim - 2)
    grid, margin = matched(grid, 0, x.size(0)).to(wide.dtype), 0 if align_corners else 0.5

    def confined(place: Tensor, size: Dim) -> Tensor:
        span = place.new_full((), size) - (1 - 2 * margin)
        mirrored = span - ((place + margin).abs().fmod((2 * span).maximum(1)) - span).abs() - margin
        rules = {"border": place, "reflection": mirrored, "zeros": None}
        inside = choose("padding_mode", padding_mode, rules)
        return place if inside is None else inside.clamp(0, size - 1)

    taps = []
    for unit, size in zip(grid.unbind(-1)[::-1], x.shape[2:], strict=True):
        place = (unit + 1) * (size - align_corners) / 2 - margin
        if neighbours is _cubic:
            taps.append([_Tap(confined(tap, size), weight) for tap, weight in _cubic(place)])
        else:
            taps.append(neighbours(confined(place, size)))
    terms = _terms(wide, positions(grid[..., 0], 0), taps)
    return reduce(Tensor.add, terms).movedim(-1, 1).to(x.dtype)


@lowers("RoiAlign", since=16)
@widened
def roi_align(
    x: Tensor,
    rois: Tensor,
    rows: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    if sampling_ratio < 1:
        raise UnsupportedError("Its number of samples depends on data; give it a sampling_ratio.")
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    corners = matched(rois, 0, rows.size(0)).to(x.dtype) * spatial_scale - shift
    left, top, right, bottom = corners.reshape(-1, 1, 1, 4).unbind(-1)

    def taps(start: Tensor, end: Tensor, bins: int, axis: int) -> list[_Tap]:
        extent = end - start if shift else (end - start).maximum(1)
        count, size = bins * sampling_ratio, x.shape[axis]
        steps = x.graph.arange(count, dtype=x.dtype).reshape((count, 1) if axis == 2 else count)
        place = start + (steps + 0.5) * (extent / count)
        return _linear(where((place < -1) | (place > size), -2, place.clamp(0, size - 1)))

    grid = [taps(top, bottom, output_height, 2), taps(left, right, output_width, 3)]
    merges: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
        "avg": (Tensor.add, Tensor.mean),
        "max": (Tensor.maximum, Tensor.amax),
    }
    combine, pool = choose("mode", mode, merges)
    samples = reduce(combine, _terms(x, rows.reshape(-1, 1, 1), grid))
    bins = samples.unflatten(2, (-1, sampling_ratio)).unflatten(1, (-1, sampling_ratio))
    return pool(bins, (2, 4)).movedim(-1, 1)


@lowers("RoiAlign")
def unshifted_roi_align(
    x: Tensor,
    rois: Tensor,
    rows: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    return roi_align(
        x,
        rois,
        rows,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@lowers("DeformConv")
@widened
def deformable_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    batch, kernel, plane, count = x.size(0), weight.shape[2:], offset.shape[2:], x.ndim - 2
    # Each group of offsets becomes a row of its own: (rows, *kernel, *plane).
    images = x.unflatten(1, (offset_group, -1)).flatten(0, 1)
    shifts = matched(offset, 0, batch).to(x.dtype).reshape(images.shape[0], *kernel, count, *plane)
    layout = zip(
        strides or [1] * count, dilations or [1] * count, explicit_sides(pads, count), strict=True
    )
    taps = []
    for i, (step, gap, (before, _)) in enumerate(layout):
        shift = shifts.select(1 + count, i)
        base = positions(shift, 1 + i) * gap + positions(shift, 1 + count + i) * step - before
        taps.append(_linear(shift + base))
    samples = reduce(Tensor.add, _terms(images, positions(shift, 0), taps))
    if mask is not None:
        samples = samples * matched(mask, 0, batch).reshape(*shift.shape, 1)
    columns = samples.movedim(-1, 1).reshape(
        batch, group, dims.product(weight.shape[1:]), dims.product(plane)
    )
    filters = weight.flatten(1).unflatten(0, (group, -1))
    result = einsum("ngkp,gok->ngop", columns, filters).flatten(1, 2)
    return (result if bias is None else result + bias.unsqueeze(1)).unflatten(2, plane)
