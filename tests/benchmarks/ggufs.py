"""GGUF files of the Llama family, laid out as llama.cpp's own converter does."""

import json
import math
import os
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from gguf import GGMLQuantizationType as Kind
from huggingface_hub import snapshot_download

from tests.benchmarks import llama

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]
FILE_TYPES = {Kind.BF16: gguf.LlamaFileType.MOSTLY_BF16, Kind.Q8_0: gguf.LlamaFileType.MOSTLY_Q8_0}


def original(size, weights=True):
    """The folder of SmolLM2 as it was published. `size` is 135M or 360M."""
    names = [*FILES, "model.safetensors"] if weights else FILES
    return Path(snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=names))


def smollm(size, kind):
    """Made once and kept in the user's cache folder. `kind` is BF16, or such as Q8_0 and Q4_K_M."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "luminal" / "gguf" / f"SmolLM2-{size}-Instruct-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        if kind == "BF16":
            _convert(original(size), partial, f"SmolLM2-{size}-Instruct")
        else:
            llama.quantize(smollm(size, "BF16"), partial, kind)
        partial.replace(path)
    return path


def write_random(path, name, config):
    """Q8_0 weights that keep the activations near 1, with SmolLM2's tokenizer padded to size."""
    rng = np.random.default_rng(0)

    def weight(_, shape):
        if len(shape) == 1:
            return np.ones(shape, np.float32)
        block = np.dtype([("scale", np.float16), ("codes", np.int8, 32)])
        blocks = rng.integers(0, 256, math.prod(shape) // 32 * block.itemsize, np.uint8).view(block)
        blocks["scale"] = 1 / (74 * shape[1] ** 0.5)  # Uniform bytes have a deviation of 74.
        np.maximum(blocks["codes"], -127, out=blocks["codes"])
        return blocks

    _write(path, name, config, original("135M", weights=False), Kind.Q8_0, weight)


def _convert(folder, path, name):
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    stored = load_file(folder / "model.safetensors")
    tensors = {names.get_name(key, [".weight"]): array for key, array in stored.items()}
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2

    def weight(name, shape):
        array = tensors[name]
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # llama.cpp rotates neighbouring channels, and transformers the two halves of a head.
            array = array.reshape(-1, 2, half_head, shape[1]).swapaxes(1, 2).reshape(shape)
        return array.astype(np.float32 if len(shape) == 1 else ml_dtypes.bfloat16)

    _write(path, name, config, folder, Kind.BF16, weight)


def _write(path, name, config, tokenizer_folder, matrices, weight):
    """Holds one tensor at a time: the result of `weight(name, shape)`."""
    writer, shapes = gguf.GGUFWriter(path, "llama"), dict(_shapes(config))
    writer.add_name(name)
    writer.add_file_type(FILE_TYPES[matrices])
    _add_architecture(writer, config)
    _add_tokenizer(writer, tokenizer_folder, config["vocab_size"])
    for key, shape in shapes.items():
        kind = matrices if len(shape) == 2 else Kind.F32
        stored = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(key, stored, np.uint8, math.prod(stored), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for key, shape in shapes.items():
        writer.write_tensor_data(weight(key, shape).view(np.uint8))
    writer.close()


def _shapes(config):
    vocabulary, width, inner = (config[f"{x}_size"] for x in ("vocab", "hidden", "intermediate"))
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (shared, width),
        "attn_v": (shared, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    yield "token_embd.weight", (vocabulary, width)
    for number in range(config["num_hidden_layers"]):
        yield from ((f"blk.{number}.{name}.weight", shape) for name, shape in layer.items())
    yield "output_norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield "output.weight", (vocabulary, width)


def _add_architecture(writer, config):
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer, folder, size):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids, types = tokenizer["model"]["vocab"], gguf.TokenType
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = {x: types.CONTROL if x in special else types.NORMAL for x in sorted(ids, key=ids.get)}
    tokens |= {f"[PAD{number}]": types.UNUSED for number in range(len(tokens), size)}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
