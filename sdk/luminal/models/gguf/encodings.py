"""GGML's tensor types, each as floats or as a `Quantized` with exactly the same values.

Every function here takes bytes of the shape `(rows, blocks, bytes in a block)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from luminal.errors import UnsupportedError
from luminal.ir.dtypes import Array, DType
from luminal.models.matrices import Derived, Slab, Weight
from luminal.nn import Quantized


@dataclass(frozen=True)
class Encoding:
    name: str
    elements: int
    """In one block."""
    nbytes: int
    decode: Callable[[Array], Slab]
    copies: bool = False
    """Whether `decode` computes new arrays, rather than viewing the file."""

    def weight(self, raw: Array) -> Weight:
        if not self.copies:
            return self.decode(raw)
        return Derived((len(raw), raw.shape[1] * self.elements), lambda at: self.decode(raw[at]))


def encoding(tensor: str, kind: int) -> Encoding:
    if kind not in _ENCODINGS:
        known = ", ".join(known.name for known in _ENCODINGS.values())
        raise UnsupportedError(
            f"tensor {tensor!r:.80} is {_OTHERS.get(kind, f'of type {kind}')}, and Luminal reads "
            f"{known}; use the model's Q4_K_M or Q8_0 file"
        )
    return _ENCODINGS[kind]


def _floats(dtype: DType, raw: Array) -> Array:
    return raw.view(dtype.numpy)[..., 0]


def _half(raw: Array, at: int) -> Array:
    return _floats(DType.FLOAT16, raw[..., at : at + 2])


def _fields(raw: Array, bits: int, run: int) -> Array:
    """The fields of so many `bits`: the lowest of each byte in a `run`, then the next lowest."""
    runs = raw.reshape(*raw.shape[:2], -1, 1, run)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.reshape(runs >> shifts & (1 << bits) - 1, (*raw.shape[:2], -1))


def _blocks(codes: Array, width: int) -> Array:
    return codes.reshape(len(codes), -1, width)


def _q8_0(raw: Array) -> Quantized:
    return Quantized(raw[..., 2:].view(np.int8), _half(raw, 0))


def _q4_0(raw: Array) -> Quantized:
    return Quantized(raw[..., 2:], _half(raw, 0), zero=8)


def _q4_1(raw: Array) -> Quantized:
    return Quantized(raw[..., 4:], _half(raw, 0), _half(raw, 2))


def _q5_0(raw: Array) -> Quantized:
    return Quantized.pack(_five_bits(raw[..., 2:]), 5, _half(raw, 0), zero=16)


def _q5_1(raw: Array) -> Quantized:
    return Quantized.pack(_five_bits(raw[..., 4:]), 5, _half(raw, 0), _half(raw, 2))


def _five_bits(raw: Array) -> Array:
    high = np.unpackbits(raw[..., :4], axis=-1, bitorder="little")
    return np.asarray(_fields(raw[..., 4:], 4, 16) | high << 4)


def _q4_k(raw: Array) -> Quantized:
    return Quantized.pack(_blocks(_fields(raw[..., 16:], 4, 32), 32), 4, *_sub_scales(raw))


def _q5_k(raw: Array) -> Quantized:
    codes = _fields(raw[..., 48:], 4, 32) | _fields(raw[..., 16:48], 1, 32) << 4
    return Quantized.pack(_blocks(codes, 32), 5, *_sub_scales(raw))


def _sub_scales(raw: Array) -> tuple[Quantized, Quantized]:
    """Twelve bytes hold a 6-bit scale and a 6-bit minimum for each of eight blocks."""
    scales, minima, shared = np.split(raw[..., 4:16], 3, axis=-1)
    scales = np.concatenate([scales & 63, shared & 15 | scales >> 6 << 4], -1)
    minima = np.concatenate([minima & 63, shared >> 4 | minima >> 6 << 4], -1)
    return Quantized(scales.view(np.int8), _half(raw, 0)), Quantized(
        minima.view(np.int8), -_half(raw, 2)
    )


def _q6_k(raw: Array) -> Quantized:
    codes = _fields(raw[..., :128], 4, 64) | _fields(raw[..., 128:192], 2, 32) << 4
    scales = Quantized(raw[..., 192:208].view(np.int8), _half(raw, 208))
    return Quantized.pack(_blocks(codes, 16), 6, scales, zero=32)


_ENCODINGS = {
    0: Encoding("F32", 1, 4, partial(_floats, DType.FLOAT32)),
    1: Encoding("F16", 1, 2, partial(_floats, DType.FLOAT16)),
    30: Encoding("BF16", 1, 2, partial(_floats, DType.BFLOAT16)),
    8: Encoding("Q8_0", 32, 34, _q8_0),
    2: Encoding("Q4_0", 32, 18, _q4_0),
    3: Encoding("Q4_1", 32, 20, _q4_1),
    6: Encoding("Q5_0", 32, 22, _q5_0, copies=True),
    7: Encoding("Q5_1", 32, 24, _q5_1, copies=True),
    12: Encoding("Q4_K", 256, 144, _q4_k, copies=True),
    13: Encoding("Q5_K", 256, 176, _q5_k, copies=True),
    14: Encoding("Q6_K", 256, 210, _q6_k, copies=True),
}
_OTHERS = {
    9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS",
    19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16",
    26: "I32", 27: "I64", 28: "F64", 29: "IQ1_M", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4",
    40: "NVFP4", 41: "Q1_0",
}  # fmt: skip
