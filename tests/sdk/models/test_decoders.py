"""Chat models from folders, against transformers."""

import json

import jinja2
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import luminal as lm
from luminal import lmg
from luminal.models.families import Config
from luminal.sources import load_bundle
from tests.sdk.models.chat import (
    TEMPLATE,
    assert_same_logits,
    logits,
    reference,
    save_decoder,
    stored,
)
from tests.sdk.models.saved import edit

TRAINED = {"original_max_position_embeddings": 256}
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
ONE = {"num_hidden_layers": 1}


def longrope(pairs):
    factors = {"short_factor": [1.0, 1.5, 2.0, 3.0][:pairs], "long_factor": [9.0] * pairs}
    return {"rope_type": "longrope", **factors}


def architecture(**settings):
    sizes = {"vocab_size": 9, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 1024}
    return Config(model_type="llama", **sizes | settings).architecture()


def template(folder):
    return load_bundle(folder).assets["chat_template.jinja"].decode()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Llama", {"num_key_value_heads": 4, "rms_norm_eps": 0.1}),
        ("Llama", ONE | {"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 128}}),
        ("Llama", ONE | {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
        ("Llama", ONE | {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
        ("Mistral", {"sliding_window": 9}),
        ("Qwen2", SLIDING),
        ("Qwen2", ONE | {"sliding_window": 9, "max_window_layers": 0, "rope_parameters": YARN}),
        ("Qwen3", {"head_dim": 16, "dtype": torch.float16}),
        ("Phi3", {"sliding_window": 9}),
        ("Phi3", ONE | {"original_max_position_embeddings": 64, "rope_parameters": longrope(4)}),
        (
            "Phi3",
            ONE
            | {"original_max_position_embeddings": 64, "partial_rotary_factor": 0.75}
            | {"rope_parameters": longrope(3)},
        ),
    ],
)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_each_family_gives_the_logits_of_transformers(tmp_path, family, options, compiled):
    model = save_decoder(tmp_path, family, **options)
    assert_same_logits(logits(tmp_path, compiled=compiled), reference(model))


def test_heads_may_be_wider_than_the_model(tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
    model = save_decoder(tmp_path, **sizes | ONE)
    weights = stored(load_bundle(tmp_path))
    shapes = [weights[f"layers.0.self_attn.{x}_proj.weight"].shape for x in "qko"]
    assert shapes == [(64, 16), (32, 16), (16, 64)]
    assert_same_logits(logits(tmp_path), reference(model))


def test_shards_give_the_unsharded_logits_and_a_missing_one_is_named(tmp_path):
    model = save_decoder(tmp_path, max_shard_size="5KB")
    assert_same_logits(logits(tmp_path), reference(model))
    shard = sorted(tmp_path.glob("model-*.safetensors"))[3]
    shard.unlink()
    with pytest.raises(lm.FormatError, match=shard.name):
        lm.load(tmp_path)


def test_an_exported_file_gives_the_same_logits_and_task(saved_llama, tmp_path):
    folder, model = saved_llama
    lm.load(folder).save(tmp_path / "g.lmg")
    assert_same_logits(logits(tmp_path / "g.lmg"), reference(model))
    task = lmg.read(tmp_path / "g.lmg").task
    assert (task.kind, task.vocabulary, task.context, task.end_tokens) == ("chat", 259, 256, (2,))
    assert task.special_tokens == {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


@pytest.mark.parametrize(
    ("scaling", "frequencies", "amplitude"),
    [
        (None, [1, 0.1, 0.01, 0.001], 1),
        ({"rope_type": "linear", "factor": 4}, [0.25, 0.025, 0.0025, 0.00025], 1),
        (LLAMA3 | TRAINED, [1, 0.1, 0.0025, 0.00025], 1),
        (YARN | TRAINED, [1, 0.0625, 0.0025, 0.00025], 1.138629),
    ],
)
def test_each_spelling_of_a_rope_kind_gives_its_frequencies(scaling, frequencies, amplitude):
    older = scaling and {key.removeprefix("rope_"): value for key, value in scaling.items()}
    for settings in (
        {"rope_theta": 10000, "rope_scaling": scaling},
        {"rope_theta": 10000, "rope_scaling": older},
        {"rope_parameters": {"rope_theta": 10000, **(scaling or {})}},
    ):
        found = architecture(**settings)
        np.testing.assert_allclose(found.frequencies, frequencies, rtol=1e-6)
        assert found.amplitude == pytest.approx(amplitude)


@pytest.mark.parametrize(
    "rope",
    [
        LLAMA3 | {"rope_theta": 5e5, "factor": 32.0, "original_max_position_embeddings": 8192},
        YARN | {"rope_theta": 1e6, "original_max_position_embeddings": 32768},
        YARN | {"truncate": False, "beta_fast": 8.0, "mscale": 0.7, "mscale_all_dim": 1.0},
        YARN | {"attention_factor": 1.5},
    ],
)
def test_frequencies_at_real_sizes_are_those_of_transformers(rope):
    settings = {"head_dim": 128, "max_position_embeddings": 131072, "rope_parameters": rope}
    found = architecture(**settings)
    theirs = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding(
        transformers.LlamaConfig(**settings)
    )
    np.testing.assert_allclose(found.frequencies, theirs.inv_freq, rtol=1e-6)
    assert found.amplitude == pytest.approx(theirs.attention_scaling)


@pytest.mark.parametrize(
    ("rope", "context"), [(longrope(4) | TRAINED, 256), (YARN | TRAINED | {"factor": 8}, 2048)]
)
def test_the_context_is_as_far_as_the_frequencies_hold(rope, context):
    assert architecture(rope_scaling=rope).context == context


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rope_scaling": {"type": "spiral"}}, "spiral"),
        ({"rope_parameters": {"mrope_section": [1, 1, 2]}}, "mrope_section"),
        ({"model_type": "gemma2"}, "gemma2"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"is_causal": False}, "is_causal"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(llama, changes, named):
    edit(llama / "config.json", **changes)
    with pytest.raises(lm.UnsupportedError, match=named):
        lm.load(llama)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"num_hidden_layers": 3}, "lack 'layers.2"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "no multiple"),
        ({"intermediate_size": 65}, r"gate_proj.weight' has shape \[64, 32\]"),
        ({"head_dim": 7}, "turns pairs"),
        ({"rope_scaling": {"type": "linear"}}, "needs factor"),
        ({"rope_scaling": longrope(3)}, "short_factor must hold 4"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ],
)
def test_a_config_that_contradicts_itself_or_the_weights_is_named(llama, changes, fault):
    edit(llama / "config.json", **changes)
    with pytest.raises(lm.FormatError, match=fault):
        lm.load(llama)


def test_a_tied_table_is_stored_once_under_whichever_names_it_was_saved(llama):
    edit(llama / "config.json", tie_word_embeddings=True)
    assert "lm_head.weight" in stored(load_bundle(llama))  # Two tables that differ stay two.
    weights = load_file(llama / "model.safetensors")
    table = weights.pop("model.embed_tokens.weight")
    weights |= {"lm_head.weight": table, "model.layers.0.self_attn.rotary_emb.inv_freq": table[0]}
    for also in ({}, {"model.embed_tokens.weight": table}):
        save_file(weights | also, llama / "model.safetensors")
        found = stored(load_bundle(llama))
        assert "lm_head.weight" not in found
        np.testing.assert_array_equal(found["embed_tokens.weight"], table)


def test_any_listed_end_token_counts_and_so_does_the_tokenizers(llama):
    edit(llama / "generation_config.json", eos_token_id=[7, 200, 32000])
    assert load_bundle(llama).task.end_tokens == (2, 7, 200)
    (llama / "generation_config.json").unlink()
    edit(llama / "config.json", eos_token_id=9)
    assert load_bundle(llama).task.end_tokens == (2, 9)


def test_the_template_file_wins_and_a_base_model_has_none(llama):
    edit(llama / "tokenizer_config.json", chat_template="older")
    assert template(llama) == TEMPLATE
    (llama / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb")
    assert template(llama) == "a\nb"
    (llama / "chat_template.jinja").unlink()
    assert template(llama) == "older"
    edit(llama / "tokenizer_config.json", chat_template=None)
    assert load_bundle(llama).assets.keys() == {"tokenizer.json"}


@pytest.mark.parametrize("tools", [None, ["f"]])
def test_a_template_for_tools_renders_as_it_would_alone(llama, tools):
    named = {"default": "\n plain\n  \n", "tool_use": "{% macro m() %}x{% endmacro %}{{ m() }}\n "}
    (llama / "chat_template.jinja").unlink()
    listed = [{"name": name, "template": text} for name, text in named.items()]
    edit(llama / "tokenizer_config.json", chat_template=listed)
    parse = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string
    alone = parse(named["tool_use" if tools else "default"]).render()
    assert parse(template(llama)).render(tools=tools) == alone


def test_special_tokens_of_older_saves_reach_the_template(llama):
    (llama / "tokenizer_config.json").write_text('{"add_bos_token": true, "pad_token": null}')
    edit(llama / "special_tokens_map.json", bos_token={"content": "<s>", "lstrip": False})
    assert load_bundle(llama).task.special_tokens == {"bos_token": "<s>"}


def test_a_tokenizer_with_damaged_added_tokens_is_named(llama):
    edit(llama / "tokenizer.json", added_tokens=[{"content": "</s>"}])
    with pytest.raises(lm.FormatError, match=r"tokenizer\.json"):
        lm.load(llama)


def test_a_config_with_crlf_and_a_byte_order_mark_loads(llama):
    text = json.dumps(json.loads((llama / "config.json").read_text()), indent=1)
    (llama / "config.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert load_bundle(llama).task.context == 256
