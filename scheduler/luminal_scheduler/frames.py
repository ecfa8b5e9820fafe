"""Messages between a gateway and an executor: a few fields as JSON, then tensors as bytes."""

import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import orjson

from luminal.ir.dtypes import Array, DType

LENGTH = struct.Struct("<Q")
"""Comes before a frame, and again before its header."""

Send: TypeAlias = Callable[[bytes], None]
"""Writes a frame to one gateway, from any thread. It raises `OSError` once that is gone."""

_ALIGNMENT = 64


def encode(fields: Mapping[str, Any], tensors: Mapping[str, Array]) -> bytes:
    """A frame with its length before it."""
    layout = [(name, DType.of(array.dtype).value, array.shape) for name, array in tensors.items()]
    header = orjson.dumps((fields, layout))
    pieces: list[Any] = [LENGTH.pack(len(header)), header]
    end = LENGTH.size + len(header)
    for array in tensors.values():
        padding = bytes(-end % _ALIGNMENT)
        pieces += padding, np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        end += len(padding) + array.nbytes
    return b"".join((LENGTH.pack(end), *pieces))


def decode(frame: bytes) -> tuple[dict[str, Any], dict[str, Array]]:
    """The tensors are read-only views of `frame`."""
    end = LENGTH.size + LENGTH.unpack_from(frame)[0]
    fields, layout = orjson.loads(frame[LENGTH.size : end])
    tensors = {}
    for name, dtype, shape in layout:
        end += -end % _ALIGNMENT
        flat = np.frombuffer(frame, DType(dtype).numpy, math.prod(shape), end)
        tensors[name] = flat.reshape(shape)
        end += flat.nbytes
    return fields, tensors
