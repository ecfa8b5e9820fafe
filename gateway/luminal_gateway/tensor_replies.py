"""Replies in the Open Inference Protocol: tensors as JSON, as bytes, or as their best classes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from luminal.client.tensors import describe, to_bytes
from luminal.ir.dtypes import Array, DType

NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
"""JSON has no such numbers, so they travel as these strings."""


@dataclass(frozen=True)
class Form:
    """How the caller wants an output."""

    binary: bool
    classes: int = 0
    """If not 0, only this many of the largest values, as strings `value:index`."""
    by_row: bool = False
    """Whether those are picked from each row, or from the whole tensor."""


def encode_response(
    fields: Mapping[str, str], outputs: Mapping[str, Array], wanted: Mapping[str, Form]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if bytes follow that."""
    described, blobs = [], []
    for name, form in wanted.items():
        output, data = (_classes if form.classes else _tensor)(name, outputs[name], form)
        if isinstance(data, bytes):
            blobs.append(data)
            output["parameters"] = {"binary_data_size": len(data)}
        else:
            output["data"] = data
        described.append(output)
    header = orjson.dumps({**fields, "outputs": described}, option=orjson.OPT_SERIALIZE_NUMPY)
    return b"".join((header, *blobs)), len(header) if blobs else None


def _tensor(name: str, array: Array, form: Form) -> tuple[dict[str, Any], object]:
    return describe(name, array), to_bytes(array) if form.binary else _to_json(array)


def _classes(name: str, array: Array, form: Form) -> tuple[dict[str, Any], object]:
    leading = array.shape[:1] if form.by_row else ()
    rows = array.astype(np.float64).reshape(
        *leading or (1,), math.prod(array.shape[len(leading) :])
    )
    best = np.argsort(-rows, axis=1, kind="stable")[:, : form.classes]
    texts = [f"{row[i]:f}:{i}" for row, indices in zip(rows, best, strict=True) for i in indices]
    output = {"name": name, "datatype": "BYTES", "shape": [*leading, best.shape[1]]}
    if not form.binary:
        return output, texts
    return output, b"".join(len(text).to_bytes(4, "little") + text.encode() for text in texts)


def _to_json(array: Array) -> Array | list[Any]:
    flat = np.ascontiguousarray(array).reshape(-1)
    if not DType.of(array.dtype).is_float:
        return flat
    flat = flat.astype(np.float32) if flat.itemsize < 4 else flat
    if np.isfinite(flat).all():
        return flat
    return [value if math.isfinite(value) else NOT_FINITE[str(value)] for value in flat.tolist()]
