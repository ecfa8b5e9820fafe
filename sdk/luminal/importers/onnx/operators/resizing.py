"""Resizing, one axis after another. Places are found in float64, and weights are then rounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from luminal.errors import GraphError, UnsupportedError
from luminal.importers.onnx import folding
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.ir.dtypes import DType
from luminal.tensor.arithmetic import where
from luminal.tensor.gathering import read
from luminal.tensor.promotion import float_type
from luminal.tensor.shapes import axes_of
from luminal.tensor.tensor import Tensor

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda place: (place - 0.5).ceil(),
    "round_prefer_ceil": lambda place: (place + 0.5).floor(),
    "floor": Tensor.floor,
    "ceil": Tensor.ceil,
}
_REPEATING = {  # With these, growing by a whole factor repeats each element.
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}


def triangle(distance: Tensor) -> Tensor:
    return (1 - distance).relu()


def cubic(d: Tensor, slope: float = -0.75) -> Tensor:
    """Keys' kernel, with `slope` at a distance of 1."""
    near = (d - 1) * (((slope + 2) * d - 1) * d - 1)
    return where(d < 1, near, where(d < 2, slope * (d - 1) * (d - 2) ** 2, 0))


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Dim
    new: Dim
    scale: float | None = None
    """If it is not exactly `new / old`."""

    @property
    def fixed_scale(self) -> float:
        if self.scale is not None:
            return self.scale
        if not (isinstance(self.old, int) and isinstance(self.new, int)):
            raise UnsupportedError("With these attributes it needs fixed sizes, or else scales.")
        return self.new / self.old

    def places(self, x: Tensor, rule: str, region: Sequence[Tensor]) -> Tensor:
        """Where in the input each element of the output lies."""
        index = x.graph.arange(self.new, dtype=DType.FLOAT64)
        old, new = index.new_full((), self.old), index.new_full((), self.new)
        # Dividing last keeps a place that is a whole number whole.
        span = new if self.scale is None else old * self.scale
        centred, cornered = (
            (index + 0.5) * old / span - 0.5,
            index * (old - 1) / (new - 1).maximum(1),
        )
        start, end = region
        cropped = start * (old - 1) + (end - start) * where(new > 1, cornered, (old - 1) / 2)
        rules = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + old / 2 * (1 - new / span),
            "pytorch_half_pixel": where(new > 1, centred, 0),
            "tf_half_pixel_for_nn": (index + 0.5) * old / span,
            "align_corners": cornered,
            "asymmetric": index * old / span,
            "tf_crop_and_resize": cropped,
        }
        return choose("coordinate_transformation_mode", rule, rules)


@lowers("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    rule, dtype = coordinate_transformation_mode, x.dtype
    kernels = {"nearest": None, "linear": triangle, "cubic": partial(cubic, slope=cubic_coeff_a)}
    kernel, crops = choose("mode", mode, kernels), rule == "tf_crop_and_resize"
    resized = _axes(x, axes_of(x.shape, axes), scales, sizes, keep_aspect_ratio_policy)
    regions = x.graph.constant([[0.0, 1.0]] * len(resized), DType.FLOAT64)
    regions = roi.double().reshape(2, len(resized)).T if crops and roi is not None else regions
    x, outside = x if kernel is None else x.to(float_type(dtype).wide), []
    for axis, region in zip(resized, regions, strict=True):
        place = axis.places(x, rule, region.unbind())
        if axis.new == axis.old and axis.scale is None and not crops:
            continue
        if kernel is not None:
            stretch = max(1 / axis.fixed_scale, 1) if antialias else 1
            reach = math.ceil((2 if mode == "cubic" else 1) * stretch)
            x = _blended(x, axis, place, kernel, reach, stretch, bool(exclude_outside))
        elif (rule, nearest_mode) in _REPEATING and (times := _whole_factor(axis)):
            x = x.repeat_interleave(times, axis.number)
        else:
            # A scale is a float32, so its places are only that exact: 3 / 0.6 must be 5.
            nearest = choose("nearest_mode", nearest_mode, _ROUNDINGS)(place.float().double())
            x = x.index_select(axis.number, nearest.long().clamp(0, axis.old - 1))
        if crops:
            outside.append(_along(x, axis.number, (place < 0) | (place > axis.old - 1)))
    for mask in outside:
        x = x.masked_fill(mask, extrapolation_value)
    return (x if dtype.is_float else x.round()).to(dtype)


@lowers("Resize", "Upsample")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    if mode == "nearest" and min(folding.floats(scales), default=1) < 1:
        raise UnsupportedError("Before opset 11 it is not defined for shrinking to the nearest.")
    return resize(
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def _axes(
    x: Tensor,
    numbers: Sequence[int],
    scales: Tensor | Sequence[float] | None,
    sizes: Tensor | None,
    policy: str,
) -> list[_Axis]:
    if sizes is None or sizes.numel() == 0:
        if scales is None:
            raise GraphError("It has neither scales nor sizes.")
        factors = zip(numbers, folding.floats(scales), strict=True)
        return [_scaled(number, x.shape[number], factor) for number, factor in factors]
    wanted = zip(numbers, folding.sizes(sizes), strict=True)
    axes = [_Axis(number, x.shape[number], size) for number, size in wanted]
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if (pick := choose("keep_aspect_ratio_policy", policy, policies)) is None:
        return axes
    scale = pick([axis.fixed_scale for axis in axes])
    return [_Axis(a.number, a.old, int(dims.bounds(a.old)[0] * scale + 0.5), scale) for a in axes]


def _scaled(number: int, old: Dim, scale: float) -> _Axis:
    if not 0 < scale < math.inf:
        raise GraphError(f"Its scale {scale} is not a positive number.")
    top, bottom = scale.as_integer_ratio()
    if isinstance(old, int):
        new: Dim = int(np.float32(old * scale))
    elif bottom <= 1 << 10:
        new = old * top // bottom
    else:
        raise UnsupportedError(f"The dynamic size {old} cannot be scaled by {scale} exactly.")
    return _Axis(number, old, new, None if new * bottom == old * top else scale)


def _whole_factor(axis: _Axis) -> Dim | None:
    return dims.exact_quotient(axis.new, axis.old) if axis.scale is None else None


def _blended(
    x: Tensor,
    axis: _Axis,
    place: Tensor,
    kernel: Callable[[Tensor], Tensor],
    reach: int,
    stretch: float,
    exclude_outside: bool,
) -> Tensor:
    taps = place.floor().unsqueeze(1) + x.graph.arange(1 - reach, reach + 1)
    weights = kernel((taps - place.unsqueeze(1)).abs() / stretch)
    inside = taps.long().clamp(0, axis.old - 1)
    if exclude_outside:
        weights = where(taps == inside, weights, 0)
    weights = (weights / weights.sum(1, keepdim=True)).to(x.dtype)
    return (read(x, [axis.number], [inside]) * _along(x, axis.number, weights)).sum(axis.number + 1)


def _along(x: Tensor, axis: int, values: Tensor) -> Tensor:
    """`values`, to broadcast against `x` in the place of `axis`."""
    return values.reshape(*values.shape, *[1] * (x.ndim - axis - 1))
