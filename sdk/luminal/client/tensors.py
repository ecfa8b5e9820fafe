"""Tensors in the Open Inference Protocol's binary form: a JSON header, then raw bytes."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from luminal.ir.dtypes import Array, DType

HEADER_LENGTH = "Inference-Header-Content-Length"

DATATYPES: Mapping[DType, str] = {
    dtype: dtype.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP") for dtype in DType
}
DTYPES: Mapping[str, DType] = {datatype: dtype for dtype, datatype in DATATYPES.items()}


def describe(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "datatype": DATATYPES[DType.of(array.dtype)], "shape": list(array.shape)}


def to_bytes(array: Array) -> bytes:
    """Little-endian and row-major. Luminal runs on little-endian machines only."""
    return array.astype(DType.of(array.dtype).numpy, copy=False).tobytes()


def encode_request(inputs: Mapping[str, Array]) -> tuple[bytes, int]:
    """The body, and the length of its header."""
    header = {
        "inputs": [
            describe(name, array) | {"parameters": {"binary_data_size": array.nbytes}}
            for name, array in inputs.items()
        ],
        "parameters": {"binary_data_output": True},
    }
    text = json.dumps(header).encode()
    return b"".join((text, *map(to_bytes, inputs.values()))), len(text)


def decode_response(body: bytes, header_length: int) -> dict[str, Array]:
    outputs = {}
    start = header_length
    for output in json.loads(body[:header_length])["outputs"]:
        end = start + output["parameters"]["binary_data_size"]
        flat = np.frombuffer(memoryview(body)[start:end], DTYPES[output["datatype"]].numpy)
        outputs[output["name"]] = flat.reshape(output["shape"]).copy()
        start = end
    return outputs
