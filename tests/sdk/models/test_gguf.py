"""GGUF files: their values against the `gguf` package, and their logits against transformers."""

import math
import random
from contextlib import suppress

import gguf
import numpy as np
import pytest

import luminal as lm
from luminal.ir import interpreter
from luminal.models.gguf.container import read_container
from luminal.models.quantizing import store
from luminal.sources import load_bundle
from tests.sdk.models.chat import (
    TEMPLATE,
    assert_same_logits,
    logits,
    reference,
    save_decoder,
    stored,
)
from tests.sdk.models.ggufs import Type, convert, write

READ = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
TRAINED = {"original_max_position_embeddings": 64}
SHORT = [1.0, 1.5, 2.0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("model"), num_hidden_layers=1)


def random_blocks(kind, rows=3):
    """Any bytes in which no float16 or wider float is infinite or NaN."""
    elements, nbytes = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(0).integers(0, 256, (rows, 512 // elements * nbytes), np.uint8)
    return np.where(data & 0x7C == 0x7C, data ^ 0x40, data), kind


@pytest.mark.parametrize("name", READ)
def test_each_type_has_exactly_the_values_that_the_gguf_package_gives_it(tmp_path, name):
    blocks = random_blocks(Type[name], rows=300)
    tensors = read_container(write(tmp_path / "m.gguf", {}, {"w": blocks}))[1]
    weight = store(tensors, "w", None, tmp_path)["w"]
    if isinstance(weight, lm.nn.Quantized):
        [weight] = interpreter.evaluate([weight.node()], {}, {})
    else:
        assert not name.startswith("Q")
    np.testing.assert_array_equal(np.asarray(weight, np.float32), gguf.dequantize(*blocks))


@pytest.mark.parametrize("kind", [kind for kind in Type if kind.name not in READ])
def test_any_other_type_is_refused_by_name(tmp_path, kind):
    path = write(tmp_path / "m.gguf", {}, {"output.weight": random_blocks(kind)})
    with pytest.raises(lm.UnsupportedError, match=f"'output.weight' is {kind.name},"):
        lm.load(path)


@pytest.mark.parametrize(
    ("family", "kind", "options", "settings", "tensors"),
    [
        ("Llama", "Q8_0", {"tie_word_embeddings": True}, {}, {}),
        (
            "Llama",
            "Q5_0",
            {
                "rope_parameters": {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0}
                | {"high_freq_factor": 4.0, "original_max_position_embeddings": 256},
                "max_position_embeddings": 1024,
            },
            {},
            {"rope_freqs.weight": np.float32([1, 1, 4, 4])},
        ),
        (
            "Llama",
            "F16",
            {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
            {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0},
            {},
        ),
        ("Mistral", "BF16", {"sliding_window": 9}, {"attention.sliding_window": 9}, {}),
        (
            "Qwen2",
            "Q4_0",
            {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, **TRAINED}},
            {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
            | {"rope.scaling.original_context_length": 64},
            {},
        ),
        ("Qwen3", "Q4_1", {"head_dim": 16}, {}, {}),
        ("Phi3", "Q8_0", {"sliding_window": 9}, {"attention.sliding_window": 9}, {}),
        (
            "Phi3",
            "Q5_1",
            {"partial_rotary_factor": 0.75, **TRAINED}
            | {"rope_parameters": {"type": "su", "short_factor": SHORT, "long_factor": [9.0] * 3}},
            {"attention.sliding_window": 0, "rope.scaling.original_context_length": 64}
            | {"rope.scaling.attn_factor": math.sqrt(1 + math.log(4) / math.log(64))},
            {"rope_factors_short.weight": np.float32(SHORT)}
            | {"rope_factors_long.weight": np.float32([9] * 3)},
        ),
    ],
)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_each_family_gives_the_logits_of_transformers(
    tmp_path, family, kind, options, settings, tensors, compiled
):
    model = save_decoder(tmp_path, family, num_hidden_layers=1, **options)
    path = convert(model, tmp_path / "m.gguf", Type[kind], settings, tensors)
    lm.load(path).save(tmp_path / "m.lmg")
    assert_same_logits(logits(tmp_path / "m.lmg", compiled=compiled), reference(model))


def test_the_rows_of_each_llama_head_are_put_back_in_order(model, tmp_path):
    numbers = np.add.outer([0, 8], [0, 4, 1, 5, 2, 6, 3, 7]).reshape(16, 1)
    keys = {"blk.0.attn_k.weight": numbers.repeat(32, 1).astype(np.float32)}
    bundle = load_bundle(convert(model, tmp_path / "tiny.gguf", tensors=keys))
    assert stored(bundle)["layers.0.self_attn.k_proj.weight"][:, 0].tolist() == list(range(16))
    assert (bundle.name, bundle.assets["chat_template.jinja"].decode()) == ("tiny", TEMPLATE)


def test_weights_can_be_widened_or_narrowed_but_are_never_rounded_in_vain(tmp_path):
    model = save_decoder(tmp_path, num_hidden_layers=1)
    q8 = convert(model, tmp_path / "q8.gguf", Type.Q8_0)
    assert_same_logits(logits(q8, "f32"), reference(model))
    assert stored(load_bundle(q8, "q4"))["layers.0.mlp.up_proj.weight"].dtype == np.uint8
    q4 = convert(model, tmp_path / "q4.gguf", Type.Q4_0)
    np.testing.assert_equal(stored(load_bundle(q4, "q8")), stored(load_bundle(q4)))


def test_a_file_that_is_named_by_its_hash_is_known_by_its_content(model, tmp_path):
    blob = convert(model, tmp_path / "m.gguf").rename(tmp_path / "sha256-6a0746a1")
    assert_same_logits(logits(blob), reference(model))


def test_a_folder_of_gguf_files_with_a_config_asks_for_one_of_them(model, tmp_path):
    convert(model, tmp_path / "m.gguf")
    model.config.save_pretrained(tmp_path)
    with pytest.raises(lm.FormatError, match="GGUF files, give the path of one"):
        lm.load(tmp_path)


def test_a_split_model_loads_from_its_first_part_and_a_missing_one_is_named(model, tmp_path):
    convert(model, tmp_path / "m.gguf", split_max_tensors=5)
    first, second, third = sorted(tmp_path.glob("*.gguf"))
    assert_same_logits(logits(first), reference(model))
    with pytest.raises(lm.FormatError, match="-00001-of-00003"):
        lm.load(second)
    third.unlink()
    with pytest.raises(lm.FormatError, match=third.name):
        lm.load(first)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"settings": {"expert_count": 8}}, "expert_count"),
        ({"settings": {"attn_logit_softcapping": 30.0}}, "softcapping"),
        ({"settings": {"rope.scaling.type": "spiral"}}, "spiral"),
        ({"settings": {"rope.scaling.yarn_truncate": False}}, "yarn_truncate"),
        ({"settings": {"attention.causal": False}}, "causal"),
        ({"settings": {"pooling_type": 3}}, "pooling_type"),
        ({"settings": {"embedding_length": 2**32 - 1}}, "hidden_size"),
        ({"settings": {"rope.scaling.type": "yarn", "rope.scaling.factor": 1e-44}}, "factor"),
        ({"tensors": {"blk.0.ffn_gate_inp.weight": np.ones((2, 32), "f4")}}, "ffn_gate_inp"),
        ({"tensors": {"blk.0.attn_output.bias": np.ones(32, "f4")}}, r"o_proj\.bias"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(model, tmp_path, changes, named):
    with pytest.raises(lm.LuminalError, match=named):
        lm.load(convert(model, tmp_path / "m.gguf", **changes))


def test_another_architecture_or_an_adapter_is_refused_by_name(tmp_path):
    with pytest.raises(lm.UnsupportedError, match="gemma3"):
        lm.load(write(tmp_path / "m.gguf", {}, {}, "gemma3"))
    with pytest.raises(lm.UnsupportedError, match="adapter"):
        lm.load(write(tmp_path / "m.gguf", {"general.type": "adapter"}, {}))


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda whole: whole[:-1], "truncated within tensor"),
        (lambda whole: whole[:900], "truncated within its header"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda whole: b"<html>", "not a GGUF file"),
        (lambda whole: b"GGUF\0\0\0\3" + whole[8:], "little-endian"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(model, tmp_path, damage, fault):
    path = convert(model, tmp_path / "m.gguf")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(lm.LuminalError, match=rf"m\.gguf: .*{fault}"):
        lm.load(path)


@pytest.mark.parametrize("count", [40, pytest.param(3000, marks=pytest.mark.long)])
def test_a_changed_byte_in_the_header_gives_a_model_or_a_clear_error(model, tmp_path, count):
    whole, rng, refused = convert(model, tmp_path / "m.gguf").read_bytes(), random.Random(0), count
    start, end = whole.index(b"token_embd"), whole.rindex(b"output.weight") + 40
    for _ in range(count):
        changed = bytearray(whole)
        changed[rng.choice([*range(800), *range(start - 400, end)])] = rng.choice([0, 1, 9, 255])
        (tmp_path / "m.gguf").write_bytes(changed)
        with suppress(lm.LuminalError):
            lm.load(tmp_path / "m.gguf")
            refused -= 1
    assert refused > count / 2
