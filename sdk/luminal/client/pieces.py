"""A file as pieces that are named by their content.

Cuts fall between tensors, so graphs that share weights share pieces, wherever those lie in them.
"""

import hashlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from pydantic import Field

from luminal.client.records import Order, Record
from luminal.errors import FormatError

PIECE_BYTES = 16 * 2**20
_LARGE_TENSOR_BYTES = 64 * 1024  # Smaller ones go with their small neighbours.


class Piece(Order):
    id: str = Field(pattern=r"^[0-9a-f]{64}$", description="The SHA-256 of its bytes.")
    size: int = Field(gt=0, le=PIECE_BYTES)


class Upload(Order):
    pieces: list[Piece] = Field(max_length=100_000, description="End to end, they are the file.")


class Missing(Record):
    missing: list[str] = Field(description="The ids of the pieces that are still to be sent.")


def cut(file: Path) -> list[Piece]:
    with file.open("rb") as stream:
        return [
            Piece(id=hashlib.sha256(stream.read(size)).hexdigest(), size=size)
            for start, end in pairwise(sorted(_borders(file)))
            for size in (min(PIECE_BYTES, end - at) for at in range(start, end, PIECE_BYTES))
        ]


def contents(file: Path, pieces: list[Piece], wanted: set[str]) -> Iterator[tuple[Piece, bytes]]:
    """The wanted pieces of a file, each once."""
    offset, left = 0, set(wanted)
    with file.open("rb") as stream:
        for piece in pieces:
            if piece.id in left:
                left.remove(piece.id)
                stream.seek(offset)
                yield piece, stream.read(piece.size)
            offset += piece.size


def _borders(file: Path) -> set[int]:
    from luminal.tensorfile import read_tensors

    try:
        sizes = [tensor.nbytes for tensor in read_tensors(file)[0].values()]
    except FormatError:  # The platform is the judge of a file.
        sizes = []
    end = file.stat().st_size
    offset = end - sum(sizes)
    borders = {0, offset, end}
    for size in sizes:
        if size >= _LARGE_TENSOR_BYTES:
            borders |= {offset, offset + size}
        offset += size
    return borders
