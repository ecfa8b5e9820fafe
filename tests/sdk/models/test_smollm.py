"""The published SmolLM2-135M-Instruct. The figures come from transformers."""

import json

import numpy as np
import pytest
import transformers
from tokenizers import Tokenizer

from luminal import inspection
from luminal.models.folder import Folder
from luminal.models.hub import open_repository
from luminal.models.pretrained import read_folder
from luminal.sources import load_bundle
from tests.sdk.models.chat import assert_same_logits, logits, reference, stored

SMOLLM = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def bundle():
    return load_bundle(SMOLLM)


@pytest.fixture(scope="module")
def published(bundle):
    return open_repository(SMOLLM).path("config.json").parent


def test_its_bf16_weights_are_read_as_such_and_its_table_is_shared(bundle):
    weights = stored(bundle)
    assert (len(weights), "lm_head.weight" in weights) == (272, False)
    assert weights["embed_tokens.weight"].dtype.name == "bfloat16"
    assert weights["norm.weight"][:3].tolist() == [1.7578125, 1.8203125, 1.78125]


def test_its_template_comes_from_the_tokenizers_settings_and_no_bos_is_added(bundle, published):
    settings = json.loads((published / "tokenizer_config.json").read_text())
    assert bundle.assets["chat_template.jinja"].decode() == settings["chat_template"]
    assert Tokenizer.from_buffer(bundle.assets["tokenizer.json"]).encode("Hi").ids == [26843]


def test_saved_again_it_keeps_its_theta(published, tmp_path):
    for file in ("model.safetensors", "tokenizer.json"):
        (tmp_path / file).symlink_to(published / file)
    transformers.AutoConfig.from_pretrained(published).save_pretrained(tmp_path)
    assert "rope_theta" not in json.loads((tmp_path / "config.json").read_text())
    for folder in (published, tmp_path):
        frequencies = read_folder(Folder.local(folder)).architecture.frequencies
        np.testing.assert_allclose(frequencies, 1e5 ** -(np.arange(32) / 32), rtol=1e-6)


def test_inspecting_it_gives_its_parameters_context_and_cache(bundle):
    facts = inspection.inspect(bundle)
    assert facts.parameters == pytest.approx(134_515_008, abs=100)
    assert facts.flops == pytest.approx(2 * 134_515_008, rel=0.05)
    assert (facts.chat.context, facts.chat.cache_bytes_per_token) == (8192, 30 * 2 * 3 * 64 * 4)


@pytest.mark.long
def test_it_gives_the_logits_of_transformers(published):
    model = transformers.AutoModelForCausalLM.from_pretrained(published, dtype="float32")
    assert_same_logits(logits(published), reference(model))
