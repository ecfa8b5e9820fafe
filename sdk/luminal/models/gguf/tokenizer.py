"""A `tokenizer.json` and a template, rebuilt from the metadata of a GGUF file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal

from pydantic import BaseModel, NonNegativeInt

from luminal.errors import FormatError, UnsupportedError
from luminal.language import Language
from luminal.models.chat import one_template
from luminal.models.folder import validated


class _Kind(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class _Vocabulary(BaseModel):
    """The keys under `tokenizer.ggml`."""

    model: Literal["gpt2", "llama"]
    pre: str = "default"
    tokens: list[str]
    token_type: list[_Kind]
    merges: list[str] = []
    scores: list[float] = []
    bos_token_id: NonNegativeInt | None = None
    eos_token_id: NonNegativeInt | None = None
    eot_token_id: NonNegativeInt | None = None
    eom_token_id: NonNegativeInt | None = None
    unknown_token_id: NonNegativeInt | None = None
    padding_token_id: NonNegativeInt | None = None
    add_bos_token: bool | None = None
    add_eos_token: Literal[False] = False
    add_space_prefix: bool = True
    remove_extra_whitespaces: Literal[False] = False

    def text(self, token: int | None) -> str | None:
        return self.tokens[token] if token is not None and token < len(self.tokens) else None

    def ids(self, *kinds: _Kind) -> dict[str, int]:
        pairs = enumerate(zip(self.tokens, self.token_type, strict=True))
        return {text: token for token, (text, kind) in pairs if kind in kinds}


@dataclass(frozen=True)
class _Splitting:
    """What a file only names: how the original tokenizer cuts text before it merges bytes."""

    pattern: str | None = None
    """None is GPT-2's."""
    lone_digits: bool = False
    whole_words: bool = False
    composed: bool = False
    adds_bos: bool = False


_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _by_letters(digits: str) -> str:
    return rf"{_ENDINGS}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(digits: str, ending: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_LLAMA3 = _Splitting(_by_letters(r"\p{N}{1,3}"), whole_words=True, adds_bos=True)
_QWEN2 = _Splitting(_by_letters(r"\p{N}"), composed=True)
_SPLITTINGS = {
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3"), _LLAMA3),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), _QWEN2),
    **dict.fromkeys(("dbrx", "smaug-bpe"), _Splitting(_LLAMA3.pattern)),
    **dict.fromkeys(("smollm", "starcoder", "refact"), _Splitting(lone_digits=True)),
    "gpt-2": _Splitting(),
    "gpt-4o": _Splitting(_by_case(r"\p{N}{1,3}", f"{_ENDINGS}?")),
    "tekken": _Splitting(_by_case(r"\p{N}", ""), whole_words=True, adds_bos=True),
}
# A file has room for few end tokens, so llama.cpp knows the others by their text, as we do.
_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>")
_PHI3_KEEPS_SPACE_AFTER = ("<unk>", "<s>", "<|endoftext|>")
_SPACE = "▁"


def read_language(metadata: Mapping[str, Any], file: str) -> Language:
    v = validated(under("tokenizer.ggml", metadata), _Vocabulary, f"The tokenizer of {file}")
    if len(v.token_type) != len(v.tokens) or len(v.scores) not in (0, len(v.tokens)):
        raise FormatError(f"{file} does not have a type and a score for each of its tokens.")
    if v.model == "llama":
        tokenizer, adds_bos = _sentencepiece(v), True
    elif splitting := _SPLITTINGS.get(v.pre):
        tokenizer, adds_bos = _byte_level(v, splitting), splitting.adds_bos
    else:
        raise UnsupportedError(
            f"{file} has the pre-tokenizer {v.pre!r:.40}, and Luminal knows "
            f"{', '.join(_SPLITTINGS)}; export the model from its safetensors folder."
        )
    bos = v.text(v.bos_token_id)
    if bos is not None and (adds_bos if v.add_bos_token is None else v.add_bos_token):
        tokenizer["post_processor"] = _starting_with(bos, v.bos_token_id)
    added = v.ids(_Kind.UNKNOWN, _Kind.CONTROL, _Kind.USER_DEFINED)
    strips = v.model == "llama" and metadata["general.architecture"] == "phi3"
    tokenizer["added_tokens"] = [
        {"id": token, "content": text, "special": v.token_type[token] is not _Kind.USER_DEFINED}
        | {"single_word": False, "lstrip": False, "normalized": False}
        | {"rstrip": strips and text not in _PHI3_KEEPS_SPACE_AFTER}
        for text, token in added.items()
    ]
    # Unused tokens only pad the vocabulary to the size of the embedding table.
    tokenizer["model"] |= {"type": "BPE", "vocab": v.ids(_Kind.NORMAL, _Kind.BYTE) | added}

    roles = {"bos": v.bos_token_id, "eos": v.eos_token_id}
    roles |= {"unk": v.unknown_token_id, "pad": v.padding_token_id}
    specials = {f"{role}_token": text for role, token in roles.items() if (text := v.text(token))}
    ends = [v.eos_token_id, v.eot_token_id, v.eom_token_id, *map(added.get, _ENDS)]
    templates = under("tokenizer.chat_template", metadata)
    templates["default"] = metadata.get("tokenizer.chat_template")
    return Language(
        json.dumps({"version": "1.0", **tokenizer}, separators=(",", ":")).encode(),
        one_template({name: text for name, text in templates.items() if isinstance(text, str)}),
        specials,
        [token for token in ends if token is not None],
    )


def under(prefix: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in metadata.items() if k.startswith(start)}


def _byte_level(v: _Vocabulary, splitting: _Splitting) -> dict[str, Any]:
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps: list[dict[str, Any]] = []
    if splitting.lone_digits:
        steps.append({"type": "Digits", "individual_digits": True})
    if splitting.pattern is not None:
        pattern = {"Regex": splitting.pattern}
        steps.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    steps.append(as_bytes | {"use_regex": splitting.pattern is None})
    return {
        "normalizer": {"type": "NFC"} if splitting.composed else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": steps[-1],
        "model": {"merges": v.merges, "ignore_merges": splitting.whole_words},
    }


def _sentencepiece(v: _Vocabulary) -> dict[str, Any]:
    """SentencePiece joins the two neighbours that make the piece with the best score."""
    pieces = v.ids(_Kind.NORMAL)
    ranked = sorted(pieces, key=lambda piece: -v.scores[pieces[piece]]) if v.scores else pieces
    merges = [
        (piece[:cut], piece[cut:])
        for piece in ranked
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in pieces and piece[cut:] in pieces
    ]
    encoders: list[dict[str, Any]] = [_replacing(" ", _SPACE)]
    decoders = [_replacing(_SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if v.add_space_prefix:
        encoders.insert(0, {"type": "Prepend", "prepend": _SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    unknown = v.text(v.unknown_token_id) or next(iter(v.ids(_Kind.UNKNOWN)), None)
    return {
        "normalizer": {"type": "Sequence", "normalizers": encoders},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"merges": merges, "unk_token": unknown, "fuse_unk": True, "byte_fallback": True},
    }


def _replacing(old: str, new: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def _starting_with(text: str, token: int | None) -> dict[str, Any]:
    start = {"SpecialToken": {"id": text, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [start, first],
        "pair": [start, first, start, second],
        "special_tokens": {text: {"id": text, "ids": [token], "tokens": [text]}},
    }
