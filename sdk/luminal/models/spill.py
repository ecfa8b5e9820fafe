"""Room on disk for converted weights, which can be larger than the memory."""

import itertools
import mmap
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from luminal.errors import LuminalError
from luminal.ir.dtypes import Array

# Each map holds a file descriptor, so many weights share one file. What is unwritten takes no room.
_FILE_BYTES = 1 << 30
_ALIGNMENT = 64


class Spill:
    """Nameless files in `folder`, each of which vanishes with the last array that views it."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or Path(tempfile.gettempdir())
        self._file: IO[bytes] | None = None
        self._view: Array = np.empty(0, np.uint8)
        self._used = 0

    def stack(self, rows: int, slabs: Iterator[Sequence[Array]]) -> list[Array]:
        """Read-only arrays of `rows` rows. Each slab has the next rows of all of them."""
        first = next(slabs)
        sizes = [rows * part[0].nbytes for part in first]
        try:
            file, starts = self._reserve(sizes)
            ends = list(starts)
            for slab in itertools.chain([first], slabs):
                for index, part in enumerate(slab):
                    file.seek(ends[index])
                    ends[index] += file.write(np.ascontiguousarray(part).view(np.uint8).data)
            file.flush()
        except OSError as error:
            raise LuminalError(
                f"Cannot write converted weights in {self._folder}: {error.strerror}."
            ) from None
        return [
            self._view[start:end].view(part.dtype).reshape(rows, *part.shape[1:])
            for start, end, part in zip(starts, ends, first, strict=True)
        ]

    def close(self) -> None:
        """The arrays stay valid."""
        if self._file is not None:
            self._file.close()

    def _reserve(self, sizes: Sequence[int]) -> tuple[IO[bytes], list[int]]:
        padded = (size + -size % _ALIGNMENT for size in sizes)
        *offsets, total = itertools.accumulate(padded, initial=0)
        if self._file is None or self._used + total > self._view.size:
            self.close()
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.truncate(max(total, _FILE_BYTES))
            content = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            self._view, self._used = np.frombuffer(content, np.uint8), 0
        start, self._used = self._used, self._used + total
        return self._file, [start + offset for offset in offsets]
