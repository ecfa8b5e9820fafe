"""Architectures from transformers, small and with random weights."""

import numpy as np
import pytest
import torch
import transformers

import luminal as lm
from tests.sdk.importers.pytorch.comparing import assert_batches
from tests.sdk.running import run

BLOCKS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
TEXT = BLOCKS | {"intermediate_size": 48, "vocab_size": 50, "pad_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 2, "use_cache": False}
VISION = BLOCKS | {"intermediate_size": 48, "image_size": 32, "patch_size": 8}
STAGES = {"embedding_size": 8, "num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}
TWO_SIDED = DECODER | {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4}
SAMPLING = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, -2:] = 0
    return {"input_ids": torch.randint(3, 50, (batch, length)), "attention_mask": mask}


def translation(batch, length):
    return text(batch, length) | {"decoder_input_ids": torch.randint(3, 50, (batch, length - 2))}


def image(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def sound(batch, length):
    return {"input_values": torch.randn(batch, 101 * length)}


def spectrum(batch, length):
    ids = torch.randint(3, 50, (batch, length))
    return {"input_features": torch.randn(batch, 80, 40), "decoder_input_ids": ids}


AXES = {
    "input_ids": ("batch", "length"),
    "attention_mask": ("batch", "length"),
    "decoder_input_ids": ("batch", "target"),
    "input_values": ("batch", "samples"),
}
MODELS = {
    "BertForQuestionAnswering": (TEXT, text),
    "GPT2LMHeadModel": (DECODER, text),
    "ResNetForImageClassification": (STAGES, image),
    "ViTForImageClassification": (VISION, image),
    "RobertaForMaskedLM": (TEXT, text),
    "AlbertModel": (TEXT, text),
    "DebertaV2Model": (TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, text),
    "ModernBertModel": (TEXT | {"num_hidden_layers": 2, "local_attention": 4}, text),
    "CLIPTextModel": (TEXT, text),
    "LlamaForCausalLM": (DECODER, text),
    "MistralForCausalLM": (DECODER | {"sliding_window": 4}, text),
    "Gemma2ForCausalLM": (DECODER | {"head_dim": 8}, text),
    "BloomForCausalLM": (DECODER, text),
    "T5ForConditionalGeneration": (DECODER | {"num_decoder_layers": 1, "d_kv": 8}, translation),
    "BartForConditionalGeneration": (TWO_SIDED, translation),
    "WhisperForConditionalGeneration": (TWO_SIDED | {"max_source_positions": 20}, spectrum),
    "Wav2Vec2ForCTC": (TEXT | SAMPLING, sound),
    "Dinov2Model": (VISION | {"image_size": 48}, image),
    "SwinModel": ({"patch_size": 2, "embed_dim": 8, "depths": [2], "num_heads": [2]}, image),
    "ConvNextV2Model": (STAGES, image),
    "MobileNetV2Model": ({"depth_multiplier": 0.25}, image),
    "YolosForObjectDetection": (VISION | {"image_size": [48, 48]}, image),
}


@pytest.mark.parametrize(
    ("name", "compiled"),
    [
        *((name, False) for name in list(MODELS)[:4]),
        *(pytest.param(name, True, marks=pytest.mark.long) for name in MODELS),
    ],
)
def test_an_architecture_matches_at_other_sizes_and_batches(name, compiled):
    (settings, inputs), kind = MODELS[name], getattr(transformers, name)
    torch.manual_seed(0)
    module, example = kind(kind.config_class(**settings)).eval(), inputs(3, 9)
    graph = lm.from_torch(module, example, {key: AXES.get(key, ["batch"]) for key in example})
    assert_batches(graph)
    model = lm.compile(graph, budget=0) if compiled else lambda arrays: run(graph, arrays)
    for other in (inputs(1, 13), inputs(4, 6)):
        with torch.no_grad():
            expected = module(**other)
        for key, actual in model({key: x.numpy() for key, x in other.items()}).items():
            scale = expected[key].abs().max().item()
            np.testing.assert_allclose(actual, expected[key], atol=2e-5 * scale, err_msg=key)
