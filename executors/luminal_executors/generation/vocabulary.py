"""The bytes that each token stands for."""

import json
import re
from collections.abc import Mapping
from typing import Any

from luminal_executors.errors import BadInputError

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Byte-level tokenizers write a printable byte as itself, and the others as U+0100 and onwards.
_UNPRINTABLE = (*range(0x21), *range(0x7F, 0xA1), 0xAD)
_TO_LATIN_1 = {0x100 + place: byte for place, byte in enumerate(_UNPRINTABLE)}


class Vocabulary:
    """Read from a `tokenizer.json`. With none, as for a bare graph, no token has any bytes."""

    def __init__(self, tokenizer: bytes = b"") -> None:
        self.tokenizer = tokenizer
        self.special: frozenset[int] = frozenset()
        self._spellings: Mapping[int, str] = {}
        self._pieces: dict[int, bytes] = {}
        self._byte_level = False
        try:
            if tokenizer:
                self._read(json.loads(tokenizer))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise BadInputError(
                f"The model's tokenizer cannot be used to generate text: {error}. Use one that is "
                "byte-level or SentencePiece."
            ) from None

    def piece(self, token: int) -> bytes:
        if (piece := self._pieces.get(token)) is None:
            piece = self._pieces[token] = self._bytes(self._spellings.get(token, ""))
        return piece

    def _read(self, tokenizer: Mapping[str, Any]) -> None:
        decoder = tokenizer["decoder"] or {"type": "missing"}
        kinds = {part["type"] for part in decoder.get("decoders", [decoder])}
        if not kinds & {"ByteLevel", "ByteFallback", "Metaspace", "Replace"}:
            raise ValueError(f"its decoder is {', '.join(sorted(kinds)):.80}")
        self._byte_level = "ByteLevel" in kinds
        listed = tokenizer["model"]["vocab"]
        if isinstance(listed, dict):
            self._spellings = dict(zip(listed.values(), listed, strict=True))
        else:
            self._spellings = dict(enumerate(spelling for spelling, _ in listed))
        added = tokenizer.get("added_tokens", ())
        self.special = frozenset(token["id"] for token in added if token["special"])
        for token in added:
            literal = token["content"].encode()
            self._pieces[token["id"]] = (
                literal if self._byte_level else self._bytes(token["content"])
            )

    def _bytes(self, spelling: str) -> bytes:
        if self._byte_level:
            try:
                return spelling.translate(_TO_LATIN_1).encode("latin-1")
            except UnicodeError:
                return spelling.encode(errors="replace")
        if byte := _BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(byte[1])
        return spelling.replace("▁", " ").encode(errors="replace")
