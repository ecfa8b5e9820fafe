"""Filling what lies around a tensor, or to one side of its diagonal."""

from luminal.importers.onnx import folding
from luminal.importers.onnx.operators.registry import choose, lowers
from luminal.importers.onnx.operators.shapes import Listed
from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal.tensor.arithmetic import where
from luminal.tensor.joining import pad_axis, positions
from luminal.tensor.shapes import axes_of, axis_of
from luminal.tensor.tensor import Tensor


@lowers("Pad")
def pad(
    x: Tensor,
    pads: Listed,
    value: Tensor | float | None = None,
    axes: Listed | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    amounts = folding.sizes(pads)
    listed = axes_of(x.shape, None if axes is None else folding.integers(axes))
    sides = zip(listed, amounts[: len(listed)], amounts[len(listed) :], strict=True)
    filler = value.reshape(()) if isinstance(value, Tensor) else x.new_full((), value or 0)
    for axis, before, after in sides:
        if (before, after) != (0, 0):
            x = (
                _filled(x, axis, before, after, filler)
                if mode == "constant"
                else _continued(x, axis, before, after, mode)
            )
    return x


def _filled(x: Tensor, axis: int, before: Dim, after: Dim, filler: Tensor) -> Tensor:
    if (value := folding.fixed(filler)) is not None:
        return pad_axis(x, axis, before, after, value.item())
    padded = pad_axis(x, axis, before, after)
    place = positions(padded, axis) - before
    return where((place >= 0) & (place < x.shape[axis]), padded, filler)


def _continued(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    """Negative amounts cut first. Unlike PyTorch's, a reflection may be longer than the axis."""
    x = pad_axis(x, axis, dims.minimum(before, 0), dims.minimum(after, 0))
    last = x.shape[axis] - 1
    place = x.graph.arange(-dims.maximum(before, 0), last + 1 + dims.maximum(after, 0))
    sources = {
        "edge": place.clamp(0, last),
        "reflect": last - (place.abs().fmod(2 * last) - last).abs(),
        "wrap": place % (last + 1),
    }
    return x.index_select(axis, choose("mode", mode, sources))


@lowers("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    rows, columns = (positions(x, axis_of(x.shape, axis)) for axis in (-2, -1))
    diagonal = rows if k is None else rows + k.reshape(())
    return x.masked_fill(columns < diagonal if upper else columns > diagonal, 0)
