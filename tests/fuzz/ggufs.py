"""A tiny GGUF model with any metadata, also such as the `gguf` package would refuse to write."""

import struct

_SHAPES = {
    "token_embd": (8, 32),
    "output_norm": (32,),
    **{f"blk.0.{name}_norm": (32,) for name in ("attn", "ffn")},
    **{f"blk.0.attn_{name}": (32, 32) for name in ("q", "k", "v", "output")},
    **{f"blk.0.ffn_{name}": (32, 32) for name in ("gate", "up", "down")},
}
_F32, _Q4_0 = 0, 2
_SEED = {
    "general.architecture": "llama",
    "general.alignment": 32,
    "llama.context_length": 64,
    "llama.embedding_length": 32,
    "llama.feed_forward_length": 32,
    "llama.block_count": 1,
    "llama.attention.head_count": 2,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "a", "b", "ab", "<0x41>", "c"],
    "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1, 6, 5],
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.chat_template": "{{ messages }}",
}
SEEDS = [
    _SEED | {"tokenizer.ggml.scores": [0.5] * 8},
    _SEED | {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2"},
    _SEED | {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 2.0},
]
MORE = [
    ("split.count", 2),
    ("general.type", "model"),
    ("tokenizer.ggml.merges", ["a b"]),
    ("tokenizer.chat_template.tool_use", "{{ tools }}"),
    ("llama.attention.head_count_kv", 2),
    ("llama.attention.key_length", 16),
    ("llama.attention.sliding_window", 8),
    ("llama.rope.dimension_count", 16),
    ("llama.rope.freq_base", 1e4),
    ("llama.rope.scale_linear", 2.0),
    ("llama.rope.scaling.attn_factor", 1.5),
    ("llama.rope.scaling.original_context_length", 32),
    ("llama.rope.scaling.yarn_beta_fast", 32.0),
    ("llama.rope.scaling.yarn_beta_slow", 1.0),
]
WORDS = ["phi3", "qwen3", "yarn", "linear", "longrope", "none", 1e-45, 3e38, -1.0, float("-inf")]


def packed(metadata):
    """What has no spelling in GGUF is left out."""
    pairs = [_string(key) + data for key, value in metadata.items() if (data := _typed(value))]
    entries = [
        _string(f"{name}.weight")
        + struct.pack(f"<I{len(shape)}Q", len(shape), *shape[::-1])
        + struct.pack("<IQ", _Q4_0 if len(shape) == 2 else _F32, 0)  # All share their data.
        for name, shape in _SHAPES.items()
    ]
    head = b"GGUF" + struct.pack("<IQQ", 3, len(entries), len(pairs)) + b"".join(pairs + entries)
    return head + bytes(-len(head) % 32 + 32 * 18)


def _string(text):
    data = text.encode(errors="surrogatepass")
    return struct.pack("<Q", len(data)) + data


def _typed(value):
    match value:
        case bool():
            return struct.pack("<I?", 7, value)
        case int() if -(2**63) <= value < 2**64:
            return struct.pack("<Iq", 11, value) if value < 0 else struct.pack("<IQ", 10, value)
        case float():
            return struct.pack("<Id", 12, value)
        case str():
            return struct.pack("<I", 8) + _string(value)
        case list():
            items = [data for data in map(_typed, value) if data]
            kind = items[0][:4] if items else bytes(4)
            alike = [data[4:] for data in items if data[:4] == kind]
            return struct.pack("<I", 9) + kind + struct.pack("<Q", len(alike)) + b"".join(alike)
    return b""
