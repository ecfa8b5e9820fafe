"""Adapters saved by PEFT, against the same adapters running unmerged."""

import numpy as np
import peft
import pytest
import torch

import luminal as lm
from luminal.models.folder import Folder
from luminal.models.lora import read_adapted
from luminal.sources import load_bundle
from tests.sdk.models.chat import (
    WORDS,
    assert_same_logits,
    logits,
    reference,
    save_decoder,
    stored,
)
from tests.sdk.models.saved import edit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore::RuntimeWarning:peft")

TIED = {"tie_word_embeddings": True}
PATTERNS = {
    "rank_pattern": {"q_proj": 2, r"layers\.0\.mlp\.(up|down)_proj": 6, "proj": 1},
    "alpha_pattern": {"^model.layers.0.self_attn.v_proj": 3},
}


def save_adapter(root, family="Llama", base=None, new_tokens=0, **options):
    model = save_decoder(root / "base", family, num_hidden_layers=1, **base or {})
    model.resize_token_embeddings(len(WORDS) + new_tokens, mean_resizing=False)
    model.name_or_path = str(root / "base")
    defaults = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    model = peft.get_peft_model(model, peft.LoraConfig(**defaults | options)).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) * 0.1
    model.save_pretrained(root / "tuned")
    return model


@pytest.fixture
def tuned(tmp_path):
    save_adapter(tmp_path)
    return tmp_path / "tuned"


@pytest.mark.parametrize(
    "options",
    [
        {"use_rslora": True, **PATTERNS},
        {"family": "Phi3", "use_dora": True},
        {"base": TIED, "target_modules": ["embed_tokens", "q_proj"]},
        {"base": TIED, "target_modules": ["lm_head"]},
        {"base": TIED, "modules_to_save": ["lm_head", "norm"]},
        {"new_tokens": 5, "base": TIED, "target_modules": ["embed_tokens", "lm_head"]},
        {"new_tokens": 5},
        {"new_tokens": 5, "modules_to_save": ["embed_tokens", "lm_head"]},
    ],
)
def test_a_merged_adapter_gives_the_logits_of_peft(tmp_path, options):
    model = save_adapter(tmp_path, **options)
    assert_same_logits(logits(tmp_path / "tuned"), reference(model))


def test_merging_rounds_to_the_dtype_of_the_base_unless_told_otherwise(tmp_path):
    model = save_adapter(tmp_path, base={"dtype": torch.bfloat16})
    assert_same_logits(logits(tmp_path / "tuned", "f32"), reference(model))
    merged = model.merge_and_unload().model.layers[0].mlp.up_proj.weight.detach().numpy()
    found = stored(load_bundle(tmp_path / "tuned"))["layers.0.mlp.up_proj.weight"]
    assert found.dtype.name == "bfloat16"
    np.testing.assert_allclose(found.astype(np.float32), merged, rtol=2**-8, atol=1e-6)


def test_the_base_may_lie_beside_the_adapter_whose_name_and_template_win(tuned):
    edit(tuned / "adapter_config.json", base_model_name_or_path="../base")
    (tuned / "chat_template.jinja").write_text("tuned")
    bundle = load_bundle(tuned)
    assert (bundle.name, bundle.assets["chat_template.jinja"]) == ("tuned", b"tuned")


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"bias": "all"}, "bias"),
        ({"layer_replication": [[0, 1], [0, 1]]}, "layer_replication"),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ({"rank_pattern": {"(": 2}}, "rank_pattern"),
        ({"r": 5}, "does not fit the base model at rank 5"),
        ({"base_model_name_or_path": "/gone/base"}, "correct base_model_name_or_path"),
    ],
)
def test_an_adapter_that_cannot_be_merged_says_why(tuned, changes, fault):
    edit(tuned / "adapter_config.json", **changes)
    with pytest.raises(lm.LuminalError, match=fault):
        lm.load(tuned)


def test_a_base_on_the_hub_is_opened_at_the_adapters_revision(tuned):
    edit(tuned / "adapter_config.json", base_model_name_or_path="org/base", revision="v2")
    hub = {"hf:org/base@v2": Folder.local(tuned.parent / "base")}
    assert read_adapted(Folder.local(tuned), hub.pop, narrow=True).architecture.width == 32
    assert not hub


def test_a_pickled_adapter_is_refused_unopened(tuned):
    (tuned / "adapter_model.safetensors").rename(tuned / "adapter_model.bin")
    with pytest.raises(lm.UnsupportedError, match="pickle"):
        lm.load(tuned)
