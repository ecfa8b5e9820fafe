"""Fourier transforms as matrix products, which suits the short frames of audio models."""

import math

from luminal.errors import ShapeError
from luminal.importers.onnx import folding
from luminal.importers.onnx.files import dtype_of
from luminal.importers.onnx.operators.registry import lowers
from luminal.ir.dims import Dim
from luminal.tensor.arithmetic import where
from luminal.tensor.contraction import contract
from luminal.tensor.joining import pad_axis, stack
from luminal.tensor.tensor import Tensor


@lowers("DFT", since=20)
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along = -2 if axis is None else folding.integer(axis)
    signal = x.movedim(along, -2)
    length = 2 * (signal.shape[-2] - 1) if inverse and onesided else signal.shape[-2]
    length = length if dft_length is None else folding.size(dft_length)
    return _transformed(signal, length, bool(inverse), bool(onesided)).movedim(-2, along)


@lowers("DFT")
def first_axis_dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    return dft(x, dft_length, axis, inverse=inverse, onesided=onesided)


@lowers("STFT")
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = x.unsqueeze(-1) if x.ndim == 2 else x  # PyTorch leaves out the last axis.
    length = x.size(1) if window is None else window.size(0)
    length = length if frame_length is None else folding.size(frame_length)
    frames = x.unfold(1, length, folding.integer(frame_step))
    frames = frames if window is None else frames * window
    return _transformed(frames.mT, length, False, bool(onesided))


def _transformed(x: Tensor, length: Dim, inverse: bool, onesided: bool) -> Tensor:
    """Along the axis before the last, which holds a real part and perhaps an imaginary one."""
    if x.size(-1) not in (1, 2):
        raise ShapeError(f"A signal of {list(x.shape)} must end in an axis of size 1 or 2.")
    half = length // 2 + 1 if onesided else length
    reads, writes = (half, length) if inverse else (length, half)
    source = x.graph.arange(reads)
    turns = (x.graph.arange(writes).unsqueeze(1) * source).fmod(length).double() / length
    cos, sin = (
        f(turns * (2 * math.pi if inverse else -2 * math.pi)) for f in (Tensor.cos, Tensor.sin)
    )
    rows = [stack([cos, -sin], -1), stack([sin, cos], -1)]
    if inverse and onesided:  # Each bin between the two ends stands for its mirror image too.
        rows = [rows[0] * where((source == 0) | (2 * source == length), 1, 2).unsqueeze(1)]
    basis = stack(rows, 1).narrow(-1, 0, x.size(-1))
    signal = pad_axis(x, x.ndim - 2, 0, reads - x.shape[-2])[..., None, None, :, :]
    # In float32, each bin would carry the rounding errors of the loudest.
    return contract(signal.double(), basis / length if inverse else basis, 2).to(x.dtype)


@lowers("MelWeightMatrix")
def mel_weights(
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    low_hertz: Tensor,
    high_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    graph, count, length = bands.graph, folding.size(bands), folding.size(dft_length)
    low, high = ((hertz.double() / 700).log1p() for hertz in (low_hertz, high_hertz))
    edges = (low + (high - low) * graph.arange(count + 2) / (count + 2)).expm1() * 700
    bins = (edges * (length + 1) / sample_rate).floor()
    left, centre, right = (bins.narrow(0, start, count) for start in range(3))
    place = graph.arange(length // 2 + 1).unsqueeze(1)
    slope = where(
        place < centre, (place - left) / (centre - left), (right - place) / (right - centre)
    )
    inside = (place > left) & (place < right)
    return where(place == centre, 1, where(inside, slope, 0)).to(dtype_of(output_datatype))
