"""How a chat model's weights are stored: as they come, as floats, or in blocks of 8 or 4 bits."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from luminal.errors import UnsupportedError
from luminal.ir.dtypes import Array, DType
from luminal.models.matrices import Derived, Slab, Weight, floats, slabs, take
from luminal.models.spill import Spill
from luminal.models.storage import Storage, stored_as
from luminal.nn import Quantized
from luminal.tensorfile import release

BLOCK = 32


def store(
    weights: Mapping[str, Weight], output: str, storage: Storage, scratch: Path | None
) -> dict[str, Slab]:
    """What needs no change stays a view of its file. The rest goes to files in `scratch`."""
    matrices = [weight for weight in weights.values() if len(weight.shape) == 2]
    if storage in ("q8", "q4") and all(matrix.shape[1] % BLOCK for matrix in matrices):
        raise UnsupportedError(
            f"No weight has rows that are a multiple of {BLOCK} long, so none can be stored as "
            f"{storage}; use bf16 or f16."
        )
    # Every logit reads the output table directly, so 4 bits cost far more there than elsewhere.
    finer: dict[str, Storage] = {output: "q8"} if storage == "q4" else {}
    with closing(Spill(scratch)) as spill:
        return {k: _stored(k, v, finer.get(k, storage), spill) for k, v in weights.items()}


def _stored(name: str, weight: Weight, storage: Storage, spill: Spill) -> Slab:
    if len(weight.shape) == 1:
        return stored_as(name, floats(take(weight, slice(None))), None)
    row = take(weight, slice(1))
    sample = _converted(name, row, storage)
    if sample is row and not isinstance(weight, Derived):
        return weight
    parts = (_parts(_converted(name, slab, storage)) for slab in slabs(weight))
    arrays = iter(spill.stack(weight.shape[0], parts))
    if not isinstance(weight, Derived):
        release(_parts(weight)[0])
    return sample.map(lambda _: next(arrays)) if isinstance(sample, Quantized) else next(arrays)


def _parts(slab: Slab) -> list[Array]:
    return slab.arrays if isinstance(slab, Quantized) else [slab]


def _converted(name: str, slab: Slab, storage: Storage) -> Slab:
    if isinstance(storage, DType):
        return stored_as(name, floats(slab) if isinstance(slab, Quantized) else slab, storage)
    if storage is None or slab.shape[1] % BLOCK:
        return slab
    nibbles = isinstance(slab, Quantized) and slab.codes.dtype == np.uint8 and slab.high is None
    if nibbles or (isinstance(slab, Quantized) and storage == "q8"):
        return slab  # Rounding it again would lose more and save nothing.
    blocks = floats(slab).reshape(slab.shape[0], -1, BLOCK)
    with np.errstate(over="ignore", invalid="ignore"):
        quantized = _q8(blocks) if storage == "q8" else _q4(blocks)
    if not all(np.isfinite(part).all() for part in quantized.arrays[1:]):
        raise UnsupportedError(f"Weight {name!r} has values that {storage} cannot hold.")
    return quantized


def _q8(blocks: Array) -> Quantized:
    scales = (np.abs(_extremes(blocks)) / 127).astype(np.float16)
    return Quantized(_codes(blocks, scales, -127, 127).astype(np.int8), scales)


def _q4(blocks: Array) -> Quantized:
    # The codes reach further on the negative side, so that side is given to the extreme.
    draft = _codes(blocks, _extremes(blocks) / -8, -8, 7)
    # That is llama.cpp's Q4_0. The least-squares scale for those codes comes closer.
    scales = (np.vecdot(blocks, draft) / np.vecdot(draft, draft).clip(1)).astype(np.float16)
    codes = _codes(blocks, scales, -8, 7)
    return Quantized.pack((codes + 8).astype(np.uint8), 4, scales, zero=8)


def _extremes(blocks: Array) -> Array:
    """The element of each block that is furthest from zero."""
    return np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)[..., 0]


def _codes(blocks: Array, scales: Array, low: int, high: int) -> Array:
    divisors = np.where(scales == 0, np.inf, scales).astype(np.float32)
    return np.asarray(np.rint(blocks / divisors[..., None]).clip(low, high))
