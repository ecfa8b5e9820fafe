"""A chat model's checkpoint, from a folder as transformers saves it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel

from luminal.bundle import TEMPLATE, TOKENIZER
from luminal.errors import FormatError, UnsupportedError
from luminal.ir.dtypes import Array
from luminal.language import Language
from luminal.models.chat import INPUT_TABLE, OUTPUT_TABLE, Checkpoint, one_template
from luminal.models.families import Config, Family
from luminal.models.folder import Folder
from luminal.models.matrices import floats, slabs
from luminal.models.storage import stored_as
from luminal.models.tokenizer import TokenizerConfig, tokenizer_asset

_TOKENIZER_CONFIG = "tokenizer_config.json"
_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"


class Kind(BaseModel):
    model_type: str | None = None
    architectures: list[str] | None = None


class _Generation(BaseModel):
    """`generation_config.json`. How to sample is for each request to say."""

    eos_token_id: int | list[int] | None = None


class _Token(BaseModel):
    id: int
    content: str


class Added(BaseModel):
    added_tokens: list[_Token] | None = None


class _Named(BaseModel):
    name: str
    template: str


class _Templates(BaseModel):
    chat_template: str | list[_Named] | None = None


def is_chat(folder: Folder) -> bool:
    """Whether it was made to generate text. Sentence-transformers may pool such a model instead."""
    if folder.has("modules.json") or not folder.has("config.json"):
        return False
    kind = folder.settings("config.json", Kind)
    causal = any(name.endswith("ForCausalLM") for name in kind.architectures or ())
    return causal or kind.model_type in get_args(Family)


def read_folder(folder: Folder, overlay: Folder | None = None) -> Checkpoint:
    """An `overlay`, such as an adapter's folder, may bring its own tokenizer and template."""
    config = folder.settings("config.json", Config)
    for head in folder.settings("config.json", Kind).architectures or ():
        if not head.endswith("ForCausalLM"):
            raise UnsupportedError(
                f"{folder.name} is a {head}, which does not generate text; import it with "
                "luminal.from_torch()."
            )
    architecture = config.architecture()
    if not folder.has_weights:  # Many repositories of GGUF files have a config.json too.
        raise FormatError(
            f"{folder.name} lacks model.safetensors; fetch or save the model again. If it holds "
            "GGUF files, give the path of one."
        )
    language = _language([overlay, folder] if overlay else [folder], config)
    weights = {
        name.removeprefix("model."): stored_as(name, tensor, None)
        for name, tensor in folder.tensors().items()
        if not name.endswith("rotary_emb.inv_freq")  # Early releases saved this buffer.
    }
    if architecture.tied and OUTPUT_TABLE in weights:
        # A shared table may be saved under either name, or both. Two that differ are not shared.
        if _equal(weights.setdefault(INPUT_TABLE, weights[OUTPUT_TABLE]), weights[OUTPUT_TABLE]):
            del weights[OUTPUT_TABLE]
        else:
            architecture = replace(architecture, tied=False)
    return Checkpoint(folder.name, architecture, weights, language)


def _equal(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.ndim != 2 or not a.size:
        return False
    return all(map(np.array_equal, map(floats, slabs(a)), map(floats, slabs(b))))


def _language(folders: list[Folder], config: Config) -> Language:
    def first_with(file: str) -> Folder:
        return next((folder for folder in folders if folder.has(file)), folders[-1])

    source, file = first_with(TOKENIZER), "generation_config.json"
    tokenizer = tokenizer_asset(source, TokenizerConfig(), lowercase=False)
    specials = _special_tokens(source)
    ends = first_with(file).settings(file, _Generation, optional=True).eos_token_id
    ends = config.eos_token_id if ends is None else ends
    ends = [ends] if isinstance(ends, int) else list(ends or ())
    # A model that was tuned to chat often names the end of a turn only in its tokenizer.
    added = source.settings(TOKENIZER, Added).added_tokens or ()
    ends += [token.id for token in added if token.content == specials.get("eos_token")]
    return Language(tokenizer, next(filter(None, map(_template, folders)), None), specials, ends)


def _special_tokens(folder: Folder) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in ("special_tokens_map.json", _TOKENIZER_CONFIG):
        for name, token in folder.settings(file, dict[str, Any], optional=True).items():
            text = token.get("content") if isinstance(token, Mapping) else token
            if name.endswith("_token") and isinstance(text, str):
                found[name] = text
    return found


def _template(folder: Folder) -> str | None:
    if folder.has(TEMPLATE):
        files = {"default": TEMPLATE, "tool_use": _TOOL_TEMPLATE}
        return one_template({k: folder.text(v) for k, v in files.items() if folder.has(v)})
    given = folder.settings(_TOKENIZER_CONFIG, _Templates, optional=True).chat_template
    return one_template({x.name: x.template for x in given}) if isinstance(given, list) else given
