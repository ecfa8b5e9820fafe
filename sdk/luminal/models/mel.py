"""Whisper's log-mel spectrogram. Its Fourier transform is a product with a table of waves."""

import math

import numpy as np

from luminal.bundle import SAMPLE_RATE
from luminal.ir.dtypes import Array
from luminal.nn import functional as F
from luminal.tensor.tensor import Tensor

FRAME, HOP = 400, 160
"""In samples."""

_FAINTEST = 1e-10
_DECADES = 8
# Slaney's scale is linear up to 1 kHz, which is 15 mels, and then grows 6.4-fold in every 27.
_KNEE_HERTZ, _KNEE_MELS, _GROWTH = 1000, 15, math.log(6.4) / 27


def log_mel(samples: Tensor, bins: int) -> Tensor:
    """Of the shape `(len(samples) // HOP, bins)`."""

    def constant(table: Array) -> Tensor:
        """Not a weight, which `fast` might narrow: these products must resolve 80 dB."""
        return samples.graph.constant(table, "float32").contiguous(barrier=True)

    padded = F.pad(samples[None], (FRAME // 2, FRAME // 2), "reflect")[0]
    frames = padded.contiguous(barrier=True).unfold(0, FRAME, HOP)[:-1]
    real, imaginary = (F.linear(frames, constant(waves)) for waves in _waves())
    energy = F.linear(real * real + imaginary * imaginary, constant(_filters(bins)))
    decades = energy.clamp(min=_FAINTEST).log10()
    return decades.maximum(decades.amax() - _DECADES) / 4 + 1


def _waves() -> tuple[Array, Array]:
    """A cosine and a sine for each frequency, under a Hann window."""
    turn = 2 * np.pi * np.arange(FRAME) / FRAME
    angles, window = np.outer(np.arange(FRAME // 2 + 1), turn), np.sin(turn / 2) ** 2
    return np.cos(angles) * window, np.sin(angles) * window


def _filters(bins: int) -> Array:
    """Triangles of unit area, evenly spaced in mels. Each reaches to its neighbours' tips."""
    top = _KNEE_MELS + math.log(SAMPLE_RATE / 2 / _KNEE_HERTZ) / _GROWTH
    mels = np.linspace(0, top, bins + 2)
    above_knee = np.exp(_GROWTH * (mels - _KNEE_MELS))
    tips = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above_knee)
    hertz = np.fft.rfftfreq(FRAME, 1 / SAMPLE_RATE)
    corners = np.lib.stride_tricks.sliding_window_view(tips, 3)
    return np.array([np.interp(hertz, at, (0, 2 / (at[2] - at[0]), 0)) for at in corners])
