"""Padding with a value, or with the tensor's own elements."""

from collections.abc import Callable, Sequence
from functools import partial

from luminal.errors import GraphError, ShapeError
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.tensor.joining import pad_axis
from luminal.tensor.tensor import Tensor

_MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    x: Tensor, pad: Sequence[Dim], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` lists the amounts before and after each axis, from the last axis backward."""
    if mode not in _MODES:
        raise GraphError(f"The padding mode is {mode!r}; use one of {', '.join(_MODES)}.")
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ShapeError(f"Padding {list(pad)} is not pairs for the last axes of {list(x.shape)}.")
    for axis, before, after in zip(reversed(range(x.ndim)), pad[::2], pad[1::2], strict=False):
        if mode == "constant" or (before, after) == (0, 0):
            x = pad_axis(x, axis, before, after, value or 0)
        else:
            x = x.index_select(axis, _sources(x, axis, before, after, mode))
    return x


def padding_layers(mode: str) -> list[Callable[[int | Sequence[int]], Callable[[Tensor], Tensor]]]:
    """The layers that pad the last one, two and three axes. One number is for every side."""

    def layer(count: int, padding: int | Sequence[int]) -> Callable[[Tensor], Tensor]:
        amounts = [padding] * 2 * count if isinstance(padding, int) else padding
        return lambda x: pad(x, amounts, mode)

    return [partial(layer, count) for count in (1, 2, 3)]


def _sources(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    """For each place along the padded axis, the place that it copies."""
    size = x.shape[axis]
    place = x.graph.arange(-before, size + after)
    if mode == "replicate":
        return place.clamp(0, size - 1)
    if mode == "circular":
        start, end = dims.maximum(-before, 0), size + dims.minimum(after, 0)
        return (place - start) % (end - start) + start
    if dims.at_most(size, dims.maximum(before, after)):
        raise ShapeError(f"Axis {axis} of {list(x.shape)} is too short to reflect {before, after}.")
    return size - 1 - (size - 1 - place.abs()).abs()
