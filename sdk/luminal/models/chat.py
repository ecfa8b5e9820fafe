"""From a decoder's checkpoint, whichever format it came in, to a bundle that generates text."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from luminal.bundle import TEMPLATE, TOKENIZER, Bundle, ChatTask
from luminal.errors import FormatError, GraphError
from luminal.language import Language
from luminal.models.decoder import Architecture, Decoder
from luminal.models.matrices import Weight, reordered, section
from luminal.models.quantizing import store
from luminal.models.storage import Storage

INPUT_TABLE = "embed_tokens.weight"
OUTPUT_TABLE = "lm_head.weight"
ROTATED = ("q_proj.weight", "k_proj.weight", "q_proj.bias", "k_proj.bias")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    architecture: Architecture
    weights: Mapping[str, Weight]
    """Under the decoder's names, except that Phi-3's projections may still be fused."""
    language: Language


def chat_bundle(checkpoint: Checkpoint, storage: Storage, scratch: Path | None) -> Bundle:
    a, language = checkpoint.architecture, checkpoint.language
    a, weights = _wholly_rotary(a, _unfused(a, checkpoint.weights))
    decoder = Decoder(a)
    try:  # With no data yet, since converting it can take minutes.
        zero = np.float32(0)
        decoder.load_state_dict({k: np.broadcast_to(zero, v.shape) for k, v in weights.items()})
    except GraphError as error:
        raise FormatError(f"{checkpoint.name} does not match its settings. {error}") from None
    output = INPUT_TABLE if a.tied else OUTPUT_TABLE
    decoder.load_state_dict(store(weights, output, storage, scratch))

    ends = sorted({token for token in language.end_tokens if 0 <= token < a.vocabulary})
    task = ChatTask(a.vocabulary, a.context, tuple(ends), language.special_tokens)
    assets = {TOKENIZER: language.tokenizer}
    if language.template:
        assets[TEMPLATE] = language.template.encode(errors="replace")
    return replace(decoder.graph(checkpoint.name).bundle(), task=task, assets=assets)


def one_template(named: Mapping[str, str]) -> str | None:
    """Some models have a second template, for requests with tools."""
    default, tools = named.get("default"), named.get("tool_use")
    if default is None or tools is None:
        return default or tools
    # Jinja drops a template's last newline, and the first one after a block, as templates are run.
    tools, default = tools.removesuffix("\n"), default.removesuffix("\n")
    return f"{{% if tools %}}\n{tools}{{%+ else %}}\n{default}{{%+ endif %}}"


def _unfused(a: Architecture, weights: Mapping[str, Weight]) -> dict[str, Weight]:
    query, key = a.heads * a.head_width, a.kv_heads * a.head_width
    fused = {
        "qkv_proj": {
            "q_proj": slice(query),
            "k_proj": slice(query, query + key),
            "v_proj": slice(query + key, None),
        },
        "gate_up_proj": {"gate_proj": slice(a.inner), "up_proj": slice(a.inner, None)},
    }
    apart = dict(weights)
    for whole, parts in fused.items():
        for name, weight in weights.items():
            if name.endswith(f".{whole}.weight") and weight.shape:
                del apart[name]
                apart |= {name.replace(whole, k): section(weight, v) for k, v in parts.items()}
    return apart


def _wholly_rotary(
    a: Architecture, weights: dict[str, Weight]
) -> tuple[Architecture, dict[str, Weight]]:
    """Where only a head's first channels turn, pair up the others too, at a frequency of zero.

    Queries and keys are reordered alike, so their products stay the same.
    """
    turning = len(a.frequencies)
    if not (still := a.head_width // 2 - turning):
        return a, weights
    first, rest = np.split(np.arange(2 * (turning + still)), [2 * turning])
    order = np.hstack([first.reshape(2, -1), rest.reshape(2, -1)]).ravel()
    moved = {k: reordered(k, v, order) for k, v in weights.items() if k.endswith(ROTATED)}
    amplitude = [*np.broadcast_to(a.amplitude, turning).tolist(), *[1.0] * still]
    frequencies = [*a.frequencies, *[0.0] * still]
    return replace(a, frequencies=frequencies, amplitude=amplitude), weights | moved
