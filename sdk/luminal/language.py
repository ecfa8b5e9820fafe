"""What a chat model knows of text. It is kept light, since each prompter's process loads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Language:
    """How text becomes a model's tokens, and which of them end a reply."""

    tokenizer: bytes
    template: str | None
    special_tokens: Mapping[str, str]
    end_tokens: Sequence[int]
