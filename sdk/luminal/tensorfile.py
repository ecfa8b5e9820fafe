"""Safetensors files, mapped into memory for reading and streamed for writing.

The `safetensors` package copies each tensor that it hands to NumPy, and holds a whole file in
memory to write it. Weights of many gigabytes can afford neither.
"""

import json
import math
import mmap
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from luminal.errors import FormatError
from luminal.ir.blocks import blocks
from luminal.ir.dtypes import Array, DType

MAX_HEADER_BYTES = 100_000_000  # The limit of the format itself.

_DTYPES = {
    "BOOL": DType.BOOL,
    "I8": DType.INT8,
    "I16": DType.INT16,
    "I32": DType.INT32,
    "I64": DType.INT64,
    "U8": DType.UINT8,
    "U16": DType.UINT16,
    "U32": DType.UINT32,
    "U64": DType.UINT64,
    "F16": DType.FLOAT16,
    "BF16": DType.BFLOAT16,
    "F32": DType.FLOAT32,
    "F64": DType.FLOAT64,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_METADATA = "__metadata__"
_LFS_POINTER = b"version https://git-lfs"
_ALIGNMENT = 64
_BLOCK = 1 << 20


def read_tensors(path: str | Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors, as read-only views of the file, and the metadata."""
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size < 8:
                raise FormatError("it is truncated: it has no header")
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return _parse(content)
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.") from None
    except FormatError as fault:
        raise FormatError(f"Cannot read {Path(path).name}: {fault}.") from None


def write_tensors(
    path: str | Path, tensors: Mapping[str, Array], metadata: Mapping[str, str]
) -> None:
    """Replace `path` whole or not at all. The same arguments always give the same bytes."""
    # Tensors lie end to end, so putting the widest elements first keeps each one aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    header: dict[str, object] = {_METADATA: dict(metadata)}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        code = _CODES[DType.of(tensor.dtype)]
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    if len(text) > MAX_HEADER_BYTES:
        raise FormatError(f"Cannot write {path}: its header exceeds {MAX_HEADER_BYTES} bytes.")

    partial = Path(path).with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for _, tensor in ordered:
                _stream(tensor, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise FormatError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def release(tensor: Array) -> None:
    """If `tensor` views a file, stop holding that file's pages. They come back when next read."""
    owner: object = tensor
    while isinstance(owner, np.ndarray):
        owner = owner.base
    read_only = isinstance(owner, memoryview) and owner.readonly and owner.obj
    if isinstance(read_only, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        read_only.madvise(mmap.MADV_DONTNEED)


def _stream(tensor: Array, file: BinaryIO) -> None:
    for block in blocks(tensor.shape, _BLOCK):
        # `tobytes` alone would copy a strided view element by element.
        file.write(np.ascontiguousarray(tensor[block], DType.of(tensor.dtype).numpy).tobytes())
    release(tensor)


def _parse(content: mmap.mmap) -> tuple[dict[str, Array], dict[str, str]]:
    header, position = _header(content)
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise FormatError("its metadata is not a map of strings")
    layouts = {name: _layout(name, entry) for name, entry in header.items()}
    data = np.frombuffer(content, np.uint8)[position:]
    tensors, covered = {}, 0
    for name, (start, end, dtype, shape) in sorted(layouts.items(), key=lambda item: item[1][:2]):
        if start != covered:
            raise FormatError(f"tensor {name!r:.80} does not start where the one before it ends")
        if end > data.size:
            raise FormatError(f"it is truncated within tensor {name!r:.80}; fetch it again")
        if dtype is DType.BOOL and data[start:end].max(initial=0) > 1:
            raise FormatError(f"the bool tensor {name!r:.80} holds a byte other than 0 and 1")
        tensors[name], covered = data[start:end].view(dtype.numpy).reshape(shape), end
    if covered != data.size:
        raise FormatError(f"it has {data.size - covered} stray bytes after its last tensor")
    return tensors, metadata


def _header(content: mmap.mmap) -> tuple[dict[str, Any], int]:
    """The header, and where the data starts."""
    if content[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise FormatError("it is a git-LFS pointer, not the file itself; run `git lfs pull`")
    length = int.from_bytes(content[:8], "little")
    if content[8:9] not in (b"{", b""):
        raise FormatError("it is not a safetensors file")
    if length > MAX_HEADER_BYTES:
        raise FormatError(f"its header has {length} bytes; the limit is {MAX_HEADER_BYTES}")
    if 8 + length > len(content):
        raise FormatError("it is truncated within its header; fetch it again")
    try:
        return json.loads(content[8 : 8 + length].decode()), 8 + length
    except (ValueError, RecursionError):
        raise FormatError("its header is not valid JSON") from None


def _layout(name: str, entry: object) -> tuple[int, int, DType, list[int]]:
    match entry:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(end)]}:
            pass
        case _:
            raise FormatError(f"tensor {name!r:.80} lacks a dtype, a shape or its offsets")
    if code not in _DTYPES:
        raise FormatError(f"tensor {name!r:.80} is {code!r:.20}, not one of {', '.join(_DTYPES)}")
    dtype = _DTYPES[code]
    plausible = len(shape) <= 32 and all(type(size) is int and size >= 0 for size in shape)
    if not plausible or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise FormatError(f"tensor {name!r:.80} has an impossible shape")
    if math.prod(shape) * dtype.itemsize != end - start:
        raise FormatError(f"the bytes of tensor {name!r:.80} do not fit {dtype}{shape}")
    return start, end, dtype, shape
