"""Resizing, one axis after another, with PyTorch's conventions for where a sample lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from luminal.errors import GraphError, ShapeError, UnsupportedError
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.nn.pooling import adaptive_avg_pool
from luminal.nn.windows import per_axis
from luminal.tensor.arithmetic import where
from luminal.tensor.promotion import float_type
from luminal.tensor.tensor import Tensor

_NEAREST = ("nearest", "nearest-exact")
_BLENDING = ("linear", "bilinear", "trilinear", "bicubic")


def interpolate(
    x: Tensor,
    size: Dim | Sequence[Dim] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    if mode not in (*_NEAREST, *_BLENDING, "area"):
        raise GraphError(f"mode is {mode!r}; use {', '.join(_NEAREST + _BLENDING)} or area.")
    if mode not in _BLENDING and (align_corners or antialias):
        raise GraphError(f"align_corners and antialias have no meaning in the mode {mode!r}.")
    if (count := x.ndim - 2) < 1:
        raise ShapeError(f"Shape {list(x.shape)} has no axis after its batch and its channels.")
    factors: Sequence[float | None] = [None] * count
    sizes: Sequence[Dim]
    if size is not None and scale_factor is None:
        sizes = per_axis(size, count, "size")
    elif size is None and scale_factor is not None:
        given = per_axis(scale_factor, count, "scale_factor")
        sizes = list(map(_scaled, x.shape[2:], given))
        factors = factors if recompute_scale_factor or align_corners else given
    else:
        raise GraphError("Give either size or scale_factor.")
    if mode == "area":
        return adaptive_avg_pool(count, x, sizes)
    dtype = x.dtype if mode in _NEAREST else float_type(x.dtype)
    for axis, (new, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        if mode in _NEAREST:
            x = _nearest(x, axis, new, factor, centred=mode == "nearest-exact")
        else:
            x = x.to(dtype.wide)
            x = _blended(x, axis, new, factor, mode == "bicubic", bool(align_corners), antialias)
    return x.to(dtype)


def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    cells = x.unflatten(-3, (-1, upscale_factor, upscale_factor)).movedim((-4, -3), (-3, -1))
    return cells.flatten(-2).flatten(-3, -2)


def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    cells = x.unflatten(-2, (-1, downscale_factor)).unflatten(-1, (-1, downscale_factor))
    return cells.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


def _scaled(size: Dim, factor: float) -> Dim:
    if isinstance(size, int):
        return math.floor(size * factor)
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator > 1 << 16:
        raise UnsupportedError(
            f"The dynamic size {size} cannot be scaled by {factor} exactly; give size instead."
        )
    return size * numerator // denominator


def _step(places: Tensor, old: Dim, new: Dim, factor: float | None) -> Tensor:
    """The distance in the input between two neighbours in the output."""
    return places.new_full((), old) / new if factor is None else places.new_full((), 1 / factor)


def _nearest(x: Tensor, axis: int, new: Dim, factor: float | None, *, centred: bool) -> Tensor:
    old = x.shape[axis]
    if new % old == 0 and factor in (None, new // old):
        return x.repeat_interleave(new // old, axis)
    places = x.graph.arange(new).float()
    source = (places + 0.5 if centred else places) * _step(places, old, new, factor)
    return x.index_select(axis, source.long().minimum(old - 1))


def _blended(
    x: Tensor,
    axis: int,
    new: Dim,
    factor: float | None,
    cubic: bool,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    old = x.shape[axis]
    if new == old and factor in (None, 1):
        return x
    places = x.graph.arange(new).to(x.dtype).reshape(new, *[1] * (x.ndim - axis - 1))
    spans = (old - 1, dims.maximum(new - 1, 1)) if align_corners else (old, new)
    step = _step(places, *spans, factor)
    source = places * step if align_corners and not antialias else (places + 0.5) * step - 0.5
    stretch = max(_fixed_step(*spans, factor), 1) if antialias else 1
    kernel = _cubic(-0.5 if antialias else -0.75) if cubic else _triangle
    reach = math.ceil((2 if cubic else 1) * stretch)
    result = total = places.new_zeros(())
    for offset in range(1 - reach, reach + 1):
        tap = source.floor() + offset
        weight, inside = kernel((tap - source).abs() / stretch), tap.clamp(0, old - 1)
        if antialias:  # What lies outside is left out, where it is otherwise the edge repeated.
            weight = where(tap == inside, weight, 0)
        result, total = result + x.index_select(axis, inside.long()) * weight, total + weight
    return result / total if antialias else result


def _fixed_step(old: Dim, new: Dim, factor: float | None) -> float:
    if factor is not None:
        return 1 / factor
    if not isinstance(old, int) or not isinstance(new, int):
        raise UnsupportedError("antialias needs fixed sizes, or else a scale_factor.")
    return old / new


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).relu()


def _cubic(a: float) -> Callable[[Tensor], Tensor]:
    """Keys' kernel, whose slope at a distance of 1 is `a`."""

    def kernel(d: Tensor) -> Tensor:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return where(d < 1, near, where(d < 2, far, 0))

    return kernel
