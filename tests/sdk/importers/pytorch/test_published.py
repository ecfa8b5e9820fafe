"""Published models, imported, compiled, and compared with PyTorch."""

import numpy as np
import pytest
import torch
import transformers

import luminal as lm
from tests.sdk.importers.pytorch.comparing import assert_batches

pytestmark = pytest.mark.long


def assert_same_logits(graph, module, examples):
    assert_batches(graph)
    model = lm.compile(graph, budget=0)
    for example in examples:
        with torch.no_grad():
            expected = module(**example).logits
        logits = model({name: x.numpy() for name, x in example.items()})["logits"]
        np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_an_image_classifier_matches_at_any_batch_size(name):
    module = transformers.AutoModelForImageClassification.from_pretrained(name)
    torch.manual_seed(0)
    examples = [{"pixel_values": torch.randn(batch, 3, 224, 224)} for batch in (1, 3)]
    graph = lm.from_torch(module, examples[0], {"pixel_values": {0: "batch"}})
    assert_same_logits(graph, module, examples)


@pytest.mark.filterwarnings("ignore:The graph leaves out a result of type DynamicCache")
def test_a_decoders_forward_pass_matches_at_any_length():
    module = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    torch.manual_seed(0)
    examples = [
        {"input_ids": torch.randint(50257, shape), "attention_mask": torch.ones(shape).long()}
        for shape in [(2, 9), (1, 1), (3, 70)]
    ]
    examples[2]["attention_mask"][1, 50:] = 0
    graph = lm.from_torch(module, examples[0], dict.fromkeys(examples[0], ("batch", "length")))
    assert_same_logits(graph, module, examples)
