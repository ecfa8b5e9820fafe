"""The `tokenizer.json` that rides along in a bundle, edited as data to act as the model expects."""

import json
from typing import Any, Literal

from pydantic import BaseModel

from luminal.bundle import TOKENIZER
from luminal.errors import FormatError, UnsupportedError
from luminal.models.folder import Folder
from luminal.models.vocabulary import wordpiece_tokenizer

_LOWERCASE = {"type": "Lowercase"}


class TokenizerConfig(BaseModel):
    """`tokenizer_config.json`, which overrules `tokenizer.json` where both speak."""

    model_max_length: float = float("inf")
    truncation_side: Literal["right"] = "right"
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None
    tokenizer_class: str | None = None
    model_input_names: list[str] | None = None

    @property
    def marks_segments(self) -> bool:
        """Whether the model is told which text of a pair a token is in, as transformers decides."""
        if self.model_input_names is not None:
            return "token_type_ids" in self.model_input_names
        return (self.tokenizer_class or "Bert").startswith(("Bert", "Electra"))


def tokenizer_asset(folder: Folder, config: TokenizerConfig, *, lowercase: bool) -> bytes:
    if not (folder.has(TOKENIZER) or folder.has("vocab.txt")):
        raise UnsupportedError(
            f"{folder.name} has no {TOKENIZER}. Write one with transformers: "
            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)."
        )
    tokenizer = folder.json(TOKENIZER) if folder.has(TOKENIZER) else wordpiece_tokenizer(folder)
    if not isinstance(tokenizer, dict) or not isinstance(tokenizer.get("model"), dict):
        raise FormatError(f"{folder.name}/{TOKENIZER} is not a tokenizer: it has no model.")
    normalizer = _overruled(tokenizer.get("normalizer"), config)
    if lowercase:
        steps = [_LOWERCASE] if normalizer is None else [_LOWERCASE, normalizer]
        normalizer = {"type": "Sequence", "normalizers": steps}
    # Batches are packed, and the limit is the graph's, whatever the file was last used for.
    tokenizer |= {"normalizer": normalizer, "padding": None, "truncation": None}
    return json.dumps(tokenizer, separators=(",", ":")).encode()


def _overruled(normalizer: Any, config: TokenizerConfig) -> Any:
    if not isinstance(normalizer, dict) or normalizer.get("type") != "BertNormalizer":
        return normalizer
    settings = {
        "lowercase": config.do_lower_case,
        "strip_accents": config.strip_accents,
        "handle_chinese_chars": config.tokenize_chinese_chars,
    }
    return normalizer | {key: value for key, value in settings.items() if value is not None}
