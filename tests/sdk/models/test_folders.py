import json
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoTokenizer

import luminal as lm
from tests.sdk.models.saved import (
    FAMILIES,
    WORDS,
    assert_same_vectors,
    edit,
    embed,
    list_modules,
    reference,
    save_encoder,
    tokenizer_of,
)

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90868376\n"
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@pytest.fixture
def folder(tmp_path):
    save_encoder(tmp_path / "tiny")
    return tmp_path / "tiny"


@pytest.fixture
def pooled(folder):
    list_modules(folder, "Pooling")
    edit(folder / "1_Pooling/config.json", word_embedding_dimension=16)
    return folder


def stored(graph):
    nodes = graph.program().nodes
    return {node.arg.name: node.arg.data for node in nodes if node.op == "constant"}


@pytest.mark.parametrize("head", ["Model", "ForMaskedLM"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_vectors_of_its_library(tmp_path, family, head):
    save_encoder(tmp_path, family, head)
    assert_same_vectors(embed(tmp_path), reference(tmp_path))


@pytest.mark.parametrize("activation", ["gelu_new", "gelu_pytorch_tanh", "relu", "silu"])
def test_the_configured_activation_and_epsilon_are_used(tmp_path, activation):
    save_encoder(tmp_path, hidden_act=activation, layer_norm_eps=0.1)
    assert_same_vectors(embed(tmp_path), reference(tmp_path))


@pytest.mark.parametrize(("family", "longest"), [("Bert", 20), ("Roberta", 18)])
def test_the_limit_never_exceeds_the_positions(tmp_path, family, longest):
    save_encoder(tmp_path, family)
    edit(tmp_path / "tokenizer_config.json", model_max_length=10**30)
    assert lm.load(tmp_path).program().packing.longest == longest
    assert np.isfinite(embed(tmp_path)).all()


def test_mpnet_tells_far_distances_apart_as_its_library_does(tmp_path):
    save_encoder(tmp_path, "MPNet", max_position_embeddings=200)
    edit(tmp_path / "tokenizer_config.json", model_max_length=200)
    texts = ["hello " + "a b b world " * 40, "b"]
    assert_same_vectors(embed(tmp_path, texts), reference(tmp_path, texts))


def test_an_electra_whose_embeddings_need_no_projection_loads(tmp_path):
    save_encoder(tmp_path, "Electra", embedding_size=16)
    assert_same_vectors(embed(tmp_path), reference(tmp_path))


@pytest.mark.parametrize(("newline", "mark"), [("\n", ""), ("\r\n", "\ufeff")])
@pytest.mark.parametrize("settings", [{}, {"do_lower_case": False}, {"cls_token": "[MASK]"}])
def test_a_vocabulary_alone_tokenises_as_transformers_does(folder, settings, newline, mark):
    words = [*WORDS[:5], "hello", "##s", "a\u2028b", "cafe", "Hello", "中"]
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "added_tokens.json").write_text('{"new-word": 11}')
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    pair = "Hellos café [SEP] hello,中文", "New-Word new-word zebra"
    expected = AutoTokenizer.from_pretrained(folder)(*pair)
    (folder / "vocab.txt").write_text(mark + "\n".join(words), newline=newline)
    found = tokenizer_of(lm.load(folder)).encode(*pair)
    assert (found.ids, found.type_ids) == (expected["input_ids"], expected["token_type_ids"])


def test_old_names_for_the_weights_of_norms_load(folder):
    expected, file = reference(folder), folder / "model.safetensors"
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in load_file(file).items()
    }
    save_file(renamed | {"embeddings.position_ids": torch.arange(20)}, file)
    assert_same_vectors(embed(folder), expected)


def test_shards_give_the_unsharded_vectors_and_a_missing_one_is_named(folder, tmp_path):
    save_encoder(tmp_path / "sharded", max_shard_size="5KB")
    assert_same_vectors(embed(tmp_path / "sharded"), reference(folder))
    shard = sorted((tmp_path / "sharded").glob("model-*.safetensors"))[1]
    shard.unlink()
    with pytest.raises(lm.FormatError, match=shard.name):
        lm.load(tmp_path / "sharded")


@pytest.mark.parametrize(("name", "dtype"), [("bf16", "bfloat16"), ("f16", "float16")])
def test_narrow_weights_stay_narrow_and_compute_in_float32(folder, tmp_path, name, dtype):
    narrow, rounded = tmp_path / "narrow", tmp_path / "rounded"
    save_encoder(narrow).to(getattr(torch, dtype)).save_pretrained(narrow)
    save_encoder(rounded).to(getattr(torch, dtype)).float().save_pretrained(rounded)
    for source, weights, kept in [
        (narrow, None, dtype),
        (folder, name, dtype),
        (narrow, "f32", "float32"),
    ]:
        assert {data.dtype.name for data in stored(lm.load(source, weights)).values()} == {kept}
        assert_same_vectors(embed(source, weights=weights), reference(rounded))


def test_bf16_words_are_not_read_as_float16_nor_squeezed_into_it(folder):
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    words = torch.tensor([0x3F80, 0x4780] * 8, dtype=torch.int16).view(torch.bfloat16)
    save_file(tensors | {"embeddings.LayerNorm.bias": words}, folder / "model.safetensors")
    assert stored(lm.load(folder, "f32"))["norm.bias"][:2].tolist() == [1, 65536]
    with pytest.raises(lm.UnsupportedError, match="overflows float16"):
        lm.load(folder, "f16")


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
def test_a_git_lfs_pointer_is_called_that(folder, file):
    (folder / file).write_text(POINTER)
    with pytest.raises(lm.FormatError, match=f"{file}.*git lfs pull"):
        lm.load(folder)


def test_a_pickle_is_refused_unopened(folder, tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(lm.UnsupportedError, match=r"pytorch_model\.bin.*safetensors"):
        lm.load(folder)
    assert not (tmp_path / "unpickled").exists()


def test_weights_one_byte_short_are_named(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(lm.FormatError, match=r"model\.safetensors.*truncated"):
        lm.load(folder)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_json_with_crlf_or_a_byte_order_mark_loads(folder, mark):
    expected = reference(folder)
    for file in folder.glob("*.json"):
        file.write_bytes(mark + file.read_bytes().replace(b"\n", b"\r\n"))
    assert_same_vectors(embed(folder), expected)


@pytest.mark.parametrize("mode", [*MODES, ("mean", "cls")])
def test_each_pooling_mode_matches(folder, tmp_path, mode):
    pipeline = [modules.Transformer(str(folder)), modules.Pooling(16, mode)]
    SentenceTransformer(modules=pipeline).save(str(tmp_path / "new"), create_model_card=False)
    assert_same_vectors(embed(tmp_path / "new"), reference(tmp_path / "new"))


def test_pooling_flags_of_older_saves_join_in_the_librarys_order(pooled):
    flags = ["lasttoken", "mean_tokens", "weightedmean_tokens", "cls_token", "max_tokens"]
    edit(pooled / "1_Pooling/config.json", **{f"pooling_mode_{flag}": True for flag in flags})
    assert_same_vectors(embed(pooled), reference(pooled))


def test_dense_layers_normalising_and_truncation_match(folder, tmp_path):
    pipeline = [
        modules.Transformer(str(folder)),
        modules.Pooling(16),
        modules.Dense(16, 8, False, torch.nn.Identity(), use_residual=True),
        modules.Dense(8, 8, True, torch.nn.ReLU(), use_residual=True),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=pipeline, truncate_dim=5)
    model.save(str(tmp_path / "new"), create_model_card=False)
    assert_same_vectors(embed(tmp_path / "new"), reference(tmp_path / "new"))


@pytest.mark.parametrize("file", ["sentence_bert_config.json", "tokenizer_config.json"])
def test_do_lower_case_reaches_the_stored_tokenizer(pooled, file):
    edit(pooled / "sentence_bert_config.json", max_seq_length=9)
    cased = embed(pooled)
    edit(pooled / file, do_lower_case=True)
    assert_same_vectors(embed(pooled), reference(pooled))
    assert not np.allclose(embed(pooled), cased)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config.json", "model_type", "deberta-v2"),
        ("config.json", "hidden_act", "quick_gelu"),
        ("config.json", "position_embedding_type", "relative_key"),
        ("config.json", "is_decoder", True),
        ("config.json", "quantization_config", {"bits": 4}),
        ("config.json", "auto_map", {"AutoModel": "custom.Model"}),
        ("config.json", "pruned_heads", {"0": [1]}),
        ("tokenizer_config.json", "truncation_side", "left"),
        ("sentence_bert_config.json", "transformer_task", "fill-mask"),
        ("sentence_bert_config.json", "query_length", 32),
        ("config_sentence_transformers.json", "default_prompt_name", "query"),
        ("1_Pooling/config.json", "pooling_mode", "median"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(pooled, file, key, value):
    edit(pooled / file, **{key: value})
    with pytest.raises(lm.UnsupportedError, match=f"{file} sets {key}"):
        lm.load(pooled)


def test_another_family_is_refused_for_its_type_whatever_else_it_lacks(folder):
    (folder / "config.json").write_text('{"model_type": "gpt2", "n_embd": 768}')
    with pytest.raises(lm.UnsupportedError, match="gpt2"):
        lm.load(folder)


def test_a_tagger_does_not_silently_lose_its_head(tmp_path):
    save_encoder(tmp_path, head="ForTokenClassification")
    with pytest.raises(lm.UnsupportedError, match=r"BertForTokenClassification.*from_torch"):
        lm.load(tmp_path)


def test_a_classifier_that_is_pooled_embeds(pooled):
    save_encoder(pooled, head="ForSequenceClassification")
    assert_same_vectors(embed(pooled), reference(pooled))


def test_an_unknown_module_is_refused_by_name(pooled):
    list_modules(pooled, "Pooling", "LayerNorm")
    with pytest.raises(lm.UnsupportedError, match="LayerNorm"):
        lm.load(pooled)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"num_hidden_layers": 3}, "lack 'layers.2"),
        ({"num_hidden_layers": 1}, "unexpected 'layers.1"),
        ({"intermediate_size": 32}, r"\[24, 16\].*\[32, 16\]"),
        ({"num_attention_heads": 3}, "3 heads"),
        ({"vocab_size": "many"}, "vocab_size"),
    ],
)
def test_a_config_that_contradicts_the_weights_is_named(folder, changes, fault):
    edit(folder / "config.json", **changes)
    with pytest.raises(lm.FormatError, match=fault):
        lm.load(folder)


def test_a_folder_cannot_point_outside_itself(folder):
    (folder / "model.safetensors").rename(folder.parent / "other.safetensors")
    index = {"weight_map": {"any": "../other.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(lm.FormatError, match="outside its folder"):
        lm.load(folder)


@pytest.mark.parametrize(
    ("source", "weights", "fault"),
    [
        ("tiny", "q4", "Only chat models"),
        ("tiny", "q8", "Only chat models can be stored as q8"),
        ("tiny", "q5", "'q5'"),
        ("absent.lmg", None, "does not exist"),
        ("model.gguf", None, "GGUF"),
        (".", None, "lacks config.json"),
    ],
)
def test_a_source_that_cannot_be_loaded_says_why(folder, source, weights, fault):
    (folder.parent / "model.gguf").touch()
    with pytest.raises(lm.LuminalError, match=fault):
        lm.load(folder.parent / source, weights)
