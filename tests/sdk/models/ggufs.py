"""GGUF files, written by the `gguf` package in the layout of llama.cpp's converter."""

import gguf

from tests.sdk.models.chat import TEMPLATE, WORDS

Type = gguf.GGMLQuantizationType
BYTES = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "gpt-2",
    "tokenizer.ggml.tokens": WORDS,
    "tokenizer.ggml.token_type": [2, 3, 3] + [1] * 256,
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.chat_template": TEMPLATE,
}


def write(path, metadata, tensors, family="llama", **options):
    """A tensor is an array, or its bytes and their type."""
    writer = gguf.GGUFWriter(path, family, **options)
    for key, value in metadata.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert(model, path, kind=Type.F32, settings=None, tensors=None, **options):
    """This also rounds the weights of `model` to what the file holds."""
    c = model.config
    family = c.model_type.replace("mistral", "llama")
    width = getattr(c, "head_dim", c.hidden_size // c.num_attention_heads)
    given = {
        "context_length": c.max_position_embeddings,
        "embedding_length": c.hidden_size,
        "feed_forward_length": c.intermediate_size,
        "block_count": c.num_hidden_layers,
        "attention.head_count": c.num_attention_heads,
        "attention.head_count_kv": c.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": c.rms_norm_eps,
        "rope.freq_base": float(c.rope_parameters["rope_theta"]),
        "rope.dimension_count": int(width * c.rope_parameters.get("partial_rotary_factor", 1)),
    } | (settings or {})
    if hasattr(c, "head_dim"):
        given |= {"attention.key_length": width, "attention.value_length": width}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], c.num_hidden_layers)
    converted = {}
    for name, parameter in model.named_parameters():
        weight, stored = parameter.detach().numpy(), kind if parameter.ndim == 2 else Type.F32
        data = gguf.quantize(weight.copy(), stored)
        weight[...] = gguf.dequantize(data, stored)
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            data = data.reshape(-1, 2, width // 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        converted[names.get_name(name, (".weight", ".bias"))] = data, stored
    metadata = {f"{family}.{key}": value for key, value in given.items()} | BYTES
    return write(path, metadata, converted | (tensors or {}), family, **options)
