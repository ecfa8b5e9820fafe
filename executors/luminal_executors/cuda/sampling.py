"""The host's side of `sample.cu`, which draws each row's token where its logits lie."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from luminal_executors.cuda.driver import Driver, Span
from luminal_executors.cuda.manifest import Code
from luminal_executors.cuda.recording import Ready
from luminal_executors.devices import Draw

SOURCE = Path(__file__).with_name("sample.cu")

# These mirror its `Draws`, `Draw`, `TILE`, `Summary` and `Shared`.
_HEADER, _DRAW = struct.Struct("2i"), struct.Struct("Qfiff")
_TILE_TOKENS, _TILE_GROUPS = 1024, 32
_SUMMARY_BYTES, _SHARED_BYTES = 16, 32 * 8
_SUMMARISING_THREADS, _MOST_THREADS = 64, 1024
_UNUSED = _DRAW.pack(0, 0, 0, 1, 0)


class Needs(NamedTuple):
    """The bytes that sampling takes in the arena."""

    tokens: int = 0
    draws: int = 0
    scratch: int = 0


class Sampler:
    def __init__(self, driver: Driver, folder: Path, code: Code, vocabulary: int) -> None:
        files = folder / code["cubin"], folder / code["source"]
        self._summarise = driver.load("summarise", *files, 0)
        self._sample = driver.load("sample", *files, _SHARED_BYTES)
        self._vocabulary, self._groups = vocabulary, -(-vocabulary // _TILE_TOKENS) * _TILE_GROUPS
        self.row_bytes = 4 * vocabulary

    def needs(self, rows: int) -> Needs:
        draws = _HEADER.size + rows * _DRAW.size
        return Needs(4 * rows, draws, rows * self._groups * _SUMMARY_BYTES)

    def pack(self, draws: Sequence[Draw | None]) -> bytes:
        packed = (_UNUSED if draw is None else _DRAW.pack(*draw) for draw in draws)
        return _HEADER.pack(len(draws), self._vocabulary) + b"".join(packed)

    def work(
        self, call: Span, scratch: Span, draws: Span, logits: Span, tokens: Span
    ) -> list[Ready]:
        if not (rows := logits.nbytes // self.row_bytes):
            return []
        given = [call, scratch.part(0, self.needs(rows).scratch), draws, logits]
        blocks = -(-self._groups // _SUMMARISING_THREADS)
        threads = min(self._groups, _MOST_THREADS)
        return [
            Ready(self._summarise, (blocks, rows), _SUMMARISING_THREADS, given),
            Ready(self._sample, (1, rows), threads, [*given, tokens]),
        ]
