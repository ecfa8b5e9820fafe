"""The layout of a GGUF file: typed metadata, and then tensors, which are mapped into memory.

The `gguf` package makes several arrays for each string, and so takes many seconds to get past a
large vocabulary.
"""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from luminal.errors import FormatError, UnsupportedError
from luminal.models.gguf.encodings import encoding
from luminal.models.matrices import Weight

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _LIST = 8, 9
_FIRST_PART = re.compile(r"(.*)-00001(-of-\d{5}\.gguf)", re.IGNORECASE)


def read_container(path: Path) -> tuple[dict[str, Any], dict[str, Weight]]:
    """The metadata and the tensors. A model that is split is named by its first file."""
    metadata, tensors = _read(path)
    if isinstance(count := metadata.get("split.count"), int) and count > 1:
        if not (match := _FIRST_PART.fullmatch(path.name)):
            raise FormatError(
                f"{path.name} is one of {count} parts; give the one whose name ends in "
                f"-00001-of-{count:05}.gguf."
            )
        for part in range(2, count + 1):
            tensors |= _read(path.with_name(f"{match[1]}-{part:05}{match[2]}"))[1]
    return metadata, tensors


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Weight]]:
    try:
        with path.open("rb") as file:
            if (start := file.read(8)) == b"version ":
                raise FormatError("it is a git-LFS pointer, not the file; run `git lfs pull`")
            if not start.startswith(b"GGUF"):
                raise FormatError("it is not a GGUF file")
            return _parse(_Cursor(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}.") from None
    except (FormatError, UnsupportedError) as fault:
        raise type(fault)(f"Cannot read {path.name}: {fault}.") from None


class _Cursor:
    def __init__(self, content: mmap.mmap) -> None:
        self.content, self.position = content, 0

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.content):
            raise FormatError("it is truncated within its header; fetch it again")
        return self.content[start : self.position]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def string(self) -> str:
        return self.take(self.integer(8)).decode(errors="replace")

    def values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        if kind not in _NUMBERS:
            raise FormatError(f"its metadata has a value of the unknown type {kind}")
        data = self.take(count * struct.calcsize(f"<{_NUMBERS[kind]}"))
        return list(struct.unpack(f"<{count}{_NUMBERS[kind]}", data))

    def value(self) -> Any:
        if (kind := self.integer(4)) == _LIST:
            return self.values(self.integer(4), self.integer(8))
        return self.values(kind, 1)[0]


def _parse(cursor: _Cursor) -> tuple[dict[str, Any], dict[str, Weight]]:
    cursor.take(4)
    if cursor.integer(4) not in (2, 3):
        raise UnsupportedError("it is not little-endian GGUF of version 2 or 3; convert it again")
    tensor_count, key_count = cursor.integer(8), cursor.integer(8)
    metadata = {cursor.string(): cursor.value() for _ in range(key_count)}
    entries = [_entry(cursor) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise FormatError(f"its alignment of {alignment!r:.40} is impossible")
    data = np.frombuffer(cursor.content, np.uint8)[cursor.position + -cursor.position % alignment :]

    tensors = {}
    for name, shape, kind, start in entries:
        stored = encoding(name, kind)
        blocks, rest = divmod(shape[-1], stored.elements)
        if rest or 0 in shape or (len(shape) == 1 and stored.elements > 1):
            raise FormatError(f"tensor {name!r:.80} has a shape that its type cannot hold")
        layout = (*shape[:-1], blocks, stored.nbytes)
        if (end := start + math.prod(layout)) > data.size:
            raise FormatError(f"it is truncated within tensor {name!r:.80}; fetch it again")
        tensors[name] = stored.weight(data[start:end].reshape(layout))
    return metadata, tensors


def _entry(cursor: _Cursor) -> tuple[str, list[int], int, int]:
    """A tensor's name, shape, type and offset."""
    name, rank = cursor.string(), cursor.integer(4)
    if rank not in (1, 2):
        raise UnsupportedError(f"tensor {name!r:.80} has {rank} axes, unlike any of a dense model")
    shape = [cursor.integer(8) for _ in range(rank)]
    return name, shape[::-1], cursor.integer(4), cursor.integer(8)
