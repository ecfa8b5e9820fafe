"""Tensors in the Open Inference Protocol's binary form: a JSON header, then raw bytes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from luminal.client.records import TensorSpec
from luminal.errors import InputError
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


def is_plain(value: object) -> bool:
    """Python's numbers and lists have no dtype of their own."""
    return isinstance(value, list | tuple | int | float)


def as_arrays(inputs: Mapping[str, ArrayLike], specs: Iterable[TensorSpec]) -> dict[str, Array]:
    """Plain values take the dtype of their input, if it can hold them."""
    dtypes = {spec.name: DType(spec.dtype) for spec in specs}
    arrays = {}
    for name, value in inputs.items():
        dtype = dtypes.get(name) if is_plain(value) else None
        try:
            arrays[name] = np.asarray(value, dtype.numpy if dtype else None)
        except (ValueError, TypeError, OverflowError, RuntimeError) as error:
            raise InputError(f"Input {name!r} cannot be made an array: {error}") from None
        if dtype and not dtype.is_float and not np.array_equal(arrays[name], value):
            raise InputError(f"Input {name!r} has values that {dtype} cannot hold.")
    return arrays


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
