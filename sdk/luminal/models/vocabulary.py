"""A `tokenizer.json` for older folders, which have only the vocabulary that it is made from."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from luminal.errors import FormatError
from luminal.models.folder import Folder

_WORDPIECE = {"cls": "[CLS]", "sep": "[SEP]", "unk": "[UNK]", "pad": "[PAD]", "mask": "[MASK]"}


class _Token(BaseModel):
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = True


class _Specials(BaseModel):
    """`special_tokens_map.json`."""

    cls_token: _Token | str | None = None
    sep_token: _Token | str | None = None
    unk_token: _Token | str | None = None
    pad_token: _Token | str | None = None
    mask_token: _Token | str | None = None
    additional_special_tokens: list[_Token | str] | None = None


class _Config(_Specials):
    """`tokenizer_config.json`. Other classes with a `vocab.txt` split words their own way."""

    tokenizer_class: Literal[
        "BertTokenizer",
        "BertTokenizerFast",
        "DistilBertTokenizer",
        "DistilBertTokenizerFast",
        "ElectraTokenizer",
        "ElectraTokenizerFast",
        None,
    ] = None
    added_tokens_decoder: dict[int, _Token] = {}


def wordpiece_tokenizer(folder: Folder) -> dict[str, Any]:
    # Only a line feed ends a word: some vocabularies hold Unicode's other line breaks.
    words = folder.text("vocab.txt").removesuffix("\n").split("\n")
    vocabulary = {word: number for number, word in enumerate(words)}
    config = folder.settings("tokenizer_config.json", _Config, optional=True)
    older = folder.settings("special_tokens_map.json", _Specials, optional=True)
    roles = {
        role: _token(getattr(config, f"{role}_token") or getattr(older, f"{role}_token") or default)
        for role, default in _WORDPIECE.items()
    }
    later = folder.settings("added_tokens.json", dict[str, int], optional=True)
    ids = vocabulary | later | {x.content: n for n, x in config.added_tokens_decoder.items()}
    for role in ("cls", "sep", "unk"):
        if roles[role].content not in ids:
            raise FormatError(f"{folder.name}/vocab.txt lacks the token {roles[role].content}.")
    extra = config.additional_special_tokens or older.additional_special_tokens or ()
    added = {n: _Token(content=word, normalized=True, special=False) for word, n in later.items()}
    added |= {ids[x.content]: x for x in (*roles.values(), *map(_token, extra)) if x.content in ids}
    added |= config.added_tokens_decoder
    return {
        "version": "1.0",
        "added_tokens": [{"id": n, **added[n].model_dump()} for n in sorted(added)],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _framing(roles, ids),
        "model": {
            "type": "WordPiece",
            "unk_token": roles["unk"].content,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }


def _token(given: _Token | str) -> _Token:
    return _Token(content=given) if isinstance(given, str) else given


def _framing(roles: Mapping[str, _Token], ids: Mapping[str, int]) -> dict[str, Any]:
    marks = {role: [roles[role].content, ids[roles[role].content]] for role in ("cls", "sep")}
    return {"type": "BertProcessing", **marks}
