"""`--weights` for chat models, against llama.cpp's recipes as the `gguf` package has them."""

import tracemalloc

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import luminal as lm
from luminal import inspection, lmg
from luminal.models import spill
from luminal.models.matrices import floats
from luminal.models.quantizing import store
from luminal.sources import load_bundle
from tests.sdk.models.chat import logits, reference, save_decoder, stored

Q8_0, Q4_0 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0


def rounded(matrix, kind):
    return gguf.dequantize(gguf.quantize(matrix, kind), kind)


@pytest.mark.parametrize(("storage", "kind"), [("q8", Q8_0), ("q4", Q4_0)])
def test_every_block_is_at_least_as_accurate_as_llama_cpps(storage, kind):
    rng = np.random.default_rng(0)
    matrix = (rng.standard_t(3, (5000, 64)) * 10 ** rng.uniform(-6, 1, (5000, 1))).astype("f4")
    matrix[0] = 0
    ours = floats(store({"w": matrix}, "output", storage, None)["w"])
    errors = [((x - matrix) ** 2).reshape(-1, 32).sum(1) for x in (ours, rounded(matrix, kind))]
    assert (errors[0] <= errors[1] * 1.01).all()
    assert errors[0].sum() <= errors[1].sum()


@pytest.mark.parametrize(("storage", "kind"), [("q8", Q8_0), ("q4", Q4_0)])
def test_logits_stray_about_as_little_as_with_llama_cpps_weights(tmp_path, storage, kind):
    model = save_decoder(tmp_path, num_hidden_layers=1)
    exact = reference(model)
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            recipe = Q8_0 if "lm_head" in name else kind
            weight.data = torch.tensor(rounded(weight.detach().numpy(), recipe))
    lm.load(tmp_path, storage).save(tmp_path / "g.lmg")
    ours, theirs = (np.std(x - exact) for x in (logits(tmp_path / "g.lmg"), reference(model)))
    assert 0 < ours < 1.3 * theirs


@pytest.mark.parametrize("tied", [False, True])
def test_q4_spares_the_output_table_and_rows_that_do_not_divide(tmp_path, tied):
    model = save_decoder(tmp_path, intermediate_size=40, tie_word_embeddings=tied)
    bundle = load_bundle(tmp_path, "q4")
    dtypes = {name: weight.dtype.name for name, weight in stored(bundle).items()}
    assert dtypes["embed_tokens.weight" if tied else "lm_head.weight"] == "int8"
    assert dtypes["layers.0.mlp.up_proj.weight"] == "uint8"
    assert dtypes["layers.0.mlp.down_proj.weight"] == dtypes["norm.weight"] == "float32"
    assert inspection.inspect(bundle).parameters == pytest.approx(model.num_parameters(), abs=9)


def test_a_model_with_nothing_to_quantise_is_refused(tmp_path):
    save_decoder(tmp_path, hidden_size=24, intermediate_size=40)
    with pytest.raises(lm.UnsupportedError, match="multiple of 32"):
        lm.load(tmp_path, "q8")


@pytest.mark.parametrize(("storage", "value"), [("f16", 1e5), ("q8", np.nan), ("q4", 1e9)])
def test_a_value_that_the_format_cannot_hold_is_refused(llama, storage, value):
    weights = load_file(llama / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][9, 9] = value
    save_file(weights, llama / "model.safetensors")
    with pytest.raises(lm.UnsupportedError, match=r"layers\.1\.mlp\.up_proj"):
        lm.load(llama, storage)


def test_the_weights_of_an_exported_chat_model_are_not_converted_again(llama, tmp_path):
    lm.load(llama, "q8").save(tmp_path / "g.lmg")
    with pytest.raises(lm.UnsupportedError, match="export it again"):
        lm.load(tmp_path / "g.lmg", "bf16")


def test_weights_keep_their_values_across_several_scratch_files(llama, monkeypatch):
    monkeypatch.setattr(spill, "_FILE_BYTES", 10_000)
    found = stored(load_bundle(llama, "f16"))
    for name, weight in load_file(llama / "model.safetensors").items():
        expected = weight.astype(np.float16) if weight.ndim == 2 else weight
        np.testing.assert_array_equal(found[name.removeprefix("model.")], expected)


def test_a_scratch_folder_that_cannot_be_written_is_named(llama, tmp_path):
    with pytest.raises(lm.LuminalError, match=r"Cannot write .*missing"):
        load_bundle(llama, "q8", scratch=tmp_path / "missing")


@pytest.mark.parametrize("storage", [None, "q8"])
def test_an_export_holds_no_copy_of_even_one_weight_and_leaves_no_file(llama, tmp_path, storage):
    weights = load_file(llama / "model.safetensors")
    table = np.ones((250_000, 32), np.float32)
    weights |= {"model.embed_tokens.weight": table, "lm_head.weight": table}
    save_file(weights, llama / "model.safetensors")
    config = llama / "config.json"
    config.write_text(config.read_text().replace("259", str(len(table))))
    tracemalloc.start()
    try:
        lmg.write(load_bundle(llama, storage, scratch=tmp_path), tmp_path / "g.lmg")
        lmg.read(tmp_path / "g.lmg")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < table.size * (4 if storage is None else 1)
    assert {path.name for path in tmp_path.iterdir()} == {"llama", "g.lmg"}
