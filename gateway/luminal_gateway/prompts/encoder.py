"""A model's tokenizer, which can tell the template's special tokens from a user's look-alikes."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from luminal_infra.errors import BadRequestError

_BREAK = "\N{VARIATION SELECTOR-256}"
"""No text needs it. Python calls it printable, so it survives a template that prints a list."""


class Encoder:
    def __init__(self, source: bytes, end_tokens: Collection[int]) -> None:
        self._source = source
        with _explained():
            self._tokenizer = _unpadded(source)
            added = self._tokenizer.get_added_tokens_decoder()
            letter = self._tokenizer.encode(" a", add_special_tokens=False).ids[-1:]
            once, twice = self._tokenizer.decode_batch([letter, letter * 2])
        self.pads = len(twice) > 2 * len(once)
        """Whether decoding drops the space before the first word."""
        self.added: Mapping[str, int] = {token.content: id for id, token in added.items()}
        self._special = {id: t.content for id, t in added.items() if t.special or id in end_tokens}
        longest_first = sorted(self._special.values(), key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def defused(self, value: Any) -> Any:
        """`value` with whatever looks like a special token broken up, for `encode_rendered`."""
        if isinstance(value, str):
            return self._spelling.sub(lambda found: _BREAK.join(found[0]), value)
        if isinstance(value, Mapping):
            return {self.defused(key): self.defused(item) for key, item in value.items()}
        return list(map(self.defused, value)) if isinstance(value, list | tuple) else value

    def encode_rendered(self, text: str) -> list[int]:
        """A template writes the first token, if any, itself."""
        broken = _BREAK in text
        with _explained():
            tokenizer = self._mending if broken else self._tokenizer
            ids: list[int] = tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
        if broken and sum(id in self._special for id in ids) > len(self._spelling.findall(text)):
            raise BadRequestError(
                "A message spells a special token that this model's tokenizer cannot take as "
                "plain text. Remove it."
            )
        return ids

    def encode(self, text: str) -> list[int]:
        with _explained():
            ids: list[int] = self._tokenizer.encode_batch_fast([text])[0].ids
        return ids

    def decode(self, ids: list[int]) -> str:
        with _explained():
            text: str = self._tokenizer.decode(ids, skip_special_tokens=False)
        return text

    @cached_property
    def _mending(self) -> Tokenizer:
        """It looks for special tokens first, and then closes the breaks to read the rest."""
        described = json.loads(self._source)
        mend = {"type": "Replace", "pattern": {"String": _BREAK}, "content": ""}
        steps = [mend, *filter(None, [described.get("normalizer")])]
        described["normalizer"] = {"type": "Sequence", "normalizers": steps}
        for token in described["added_tokens"]:
            if token["content"] in self._special.values():
                token["normalized"] = False
        return _unpadded(json.dumps(described).encode())


def _unpadded(source: bytes) -> Tokenizer:
    tokenizer: Tokenizer = Tokenizer.from_buffer(source)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library raises nothing narrower.
        raise BadRequestError(
            f"The model's tokenizer failed: {error!s:.300}. Check the prompt, or export it again."
        ) from None
