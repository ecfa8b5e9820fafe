"""A chat model's checkpoint, from a GGUF file: llama.cpp's names turned into transformers'."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from luminal.errors import UnsupportedError
from luminal.models.chat import INPUT_TABLE, OUTPUT_TABLE, ROTATED, Checkpoint
from luminal.models.decoder import Architecture
from luminal.models.families import Config
from luminal.models.folder import validated
from luminal.models.gguf.container import read_container
from luminal.models.gguf.tokenizer import read_language, under
from luminal.models.matrices import Weight, floats, reordered, take
from luminal.models.rope import divided

_FAMILIES = ("llama", "qwen2", "qwen3", "phi3")
_SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.causal": "is_causal",
}
_ROPE = {
    "rope.freq_base": "rope_theta",
    "rope.scale_linear": "factor",
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
_IMPLIED = ("vocab_size", "attention.value_length", "rope.scaling.finetuned")
_OFF_AT_ZERO = ("expert_count", "expert_used_count", "pooling_type")
_MODULES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_TENSOR = re.compile(r"(?:blk(?P<layer>\.\d+\.))?(?P<module>\w+)\.(?P<part>weight|bias)")


def read_gguf(path: Path) -> Checkpoint:
    metadata, tensors = read_container(path)
    family, kind = metadata.get("general.architecture"), metadata.get("general.type", "model")
    if family not in _FAMILIES or kind != "model":
        raise UnsupportedError(
            f"{path.name} holds a {family!r:.40} {kind!s:.40}; Luminal reads models of the "
            f"architectures {', '.join(_FAMILIES)}."
        )
    factors = {
        name: floats(take(tensors.pop(f"rope_{name}.weight"), slice(None))).tolist()
        for name in ("freqs", "factors_short", "factors_long")
        if f"rope_{name}.weight" in tensors
    }
    weights = {_renamed(name, family, path.name): tensor for name, tensor in tensors.items()}
    a = _architecture(family, under(family, metadata), weights, factors, path.name)
    if family == "llama":  # Its channels turn in neighbouring pairs, and ours in two halves.
        order = np.arange(a.head_width).reshape(-1, 2).T.ravel()
        weights |= {k: reordered(k, v, order) for k, v in weights.items() if k.endswith(ROTATED)}
    return Checkpoint(path.stem, a, weights, read_language(metadata, path.name))


def _renamed(name: str, family: str, file: str) -> str:
    modules = _MODULES | {"ffn_up": "mlp.gate_up_proj"} if family == "phi3" else _MODULES
    if not (match := _TENSOR.fullmatch(name)) or match["module"] not in modules:
        raise UnsupportedError(f"{file} has the tensor {name!r:.80}, which Luminal cannot honour.")
    layer = f"layers{match['layer']}" if match["layer"] else ""
    return f"{layer}{modules[match['module']]}.{match['part']}"


def _architecture(
    family: str,
    given: dict[str, Any],
    weights: Mapping[str, Weight],
    factors: Mapping[str, list[float]],
    file: str,
) -> Architecture:
    turning, gain = given.pop("rope.dimension_count", 0), given.pop("rope.scaling.attn_factor", 1)
    for key, value in given.items():
        if key not in (*_SETTINGS, *_ROPE, *_IMPLIED) and not (key in _OFF_AT_ZERO and value == 0):
            raise UnsupportedError(
                f"{file} sets {family}.{key} to {value!r:.200}, which Luminal cannot honour."
            )
    rope = {name: given[key] for key, name in _ROPE.items() if given.get(key)}
    if rope.setdefault("rope_type", "linear" if "factor" in rope else "default") == "none":
        rope["rope_type"] = "default"
    if "factors_short" in factors:
        rope |= {"rope_type": "longrope", "short_factor": factors["factors_short"]}
    settings = {name: given[key] for key, name in _SETTINGS.items() if key in given}
    settings |= {
        # Mistral is filed as Llama, and differs only in its window.
        "model_type": "mistral" if family == "llama" and "sliding_window" in settings else family,
        "num_key_value_heads": settings.get("num_key_value_heads"),
        "vocab_size": weights[INPUT_TABLE].shape[0] if INPUT_TABLE in weights else 1,
        "tie_word_embeddings": OUTPUT_TABLE not in weights,
        "original_max_position_embeddings": rope.get("original_max_position_embeddings"),
        "rope_parameters": rope,
    }
    if family.startswith("qwen"):
        settings["head_dim"] = settings.get("head_dim")
        if settings.get("sliding_window"):
            raise UnsupportedError(f"{file} does not say which layers have its sliding window.")
    config = validated(settings, Config, file)
    if turning and turning != config.head_width:
        share = validated(turning, int, f"{file}'s rope.dimension_count") / config.head_width
        config = validated(settings | {"partial_rotary_factor": share}, Config, file)

    a = config.architecture()
    if "freqs" in factors:
        frequencies = divided(np.array(a.frequencies), np.array(factors["freqs"]), "rope_freqs")
        a = replace(a, frequencies=frequencies.tolist())
    # llama.cpp applies this factor on top of yarn's own, but in place of longrope's.
    own = config.rope_parameters.amplitude(a.context) if rope["rope_type"] == "yarn" else 1.0
    return replace(a, amplitude=own * validated(gain, float, f"{file}'s rope.scaling.attn_factor"))
