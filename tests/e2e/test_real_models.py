"""Published models, deployed with no search, against the frameworks that they come from."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import luminal as lm
from tests.onnx_models import IMAGE_MODELS, onnx_model

pytestmark = pytest.mark.long

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
RANDOM = np.random.default_rng(0)


class Logits(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x):
        return {"logits": self.model(x, **self.options).logits}


def images(count):
    return RANDOM.standard_normal((count, 3, 224, 224), np.float32)


def assert_matches(endpoint, reference, *calls):
    """Within 1e-4 of the largest value. Each of these models keeps its rows apart."""
    assert endpoint.graph.not_batched_because is None
    for inputs in calls:
        outputs = endpoint.infer(inputs).values()
        for actual, expected in zip(outputs, reference(inputs), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def check_onnx(client, name, *calls):
    session = onnxruntime.InferenceSession(onnx_model(name))
    endpoint = client.deploy(onnx_model(name), name, budget=0)
    assert_matches(endpoint, lambda inputs: session.run(None, inputs), *calls)


def check_torch(client, module, axes, *arrays):
    @torch.no_grad()
    def reference(inputs):
        return [output.numpy() for output in module(torch.tensor(inputs["x"])).values()]

    graph = lm.from_torch(module.eval(), (torch.tensor(arrays[0]),), {"x": axes})
    endpoint = client.deploy(graph, "model", budget=0)
    assert_matches(endpoint, reference, *({"x": array} for array in arrays))


def test_minilm_from_onnx_takes_any_batch_and_length(stranger):
    def texts(*lengths):
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids = RANDOM.integers(1000, 30000, mask.shape) * mask
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}

    check_onnx(stranger, "minilm", texts(1), texts(37, 5, 20), texts(512, 300))


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_an_image_classifier_from_onnx(stranger, name):
    check_onnx(stranger, name, {"pixel_values": images(1)}, {"pixel_values": images(3)})


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_an_image_classifier_from_pytorch(stranger, name):
    model = transformers.AutoModelForImageClassification.from_pretrained(IMAGE_MODELS[name])
    check_torch(stranger, Logits(model), {0: "batch"}, images(3), images(1))


def test_a_forward_pass_of_distilgpt2(stranger):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids = (RANDOM.integers(50257, size=shape) for shape in ((2, 9), (1, 1), (1, 200)))
    check_torch(stranger, Logits(model, use_cache=False), {0: "batch", 1: "length"}, *ids)


def test_an_lstm_of_dynamic_length(stranger):
    class Reader(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(40, 128, 2, batch_first=True, bidirectional=True)

        def forward(self, x):
            steps, (hidden, _) = self.lstm(x)
            return {"steps": steps, "hidden": hidden}

    torch.manual_seed(0)
    shapes = ((2, 7, 40), (1, 1, 40), (3, 500, 40))
    signals = (RANDOM.standard_normal(shape, np.float32) for shape in shapes)
    check_torch(stranger, Reader(), {0: "batch", 1: "length"}, *signals)


def test_a_cross_encoder_reranks_from_its_folder(stranger):
    query = "How many people live in Berlin?"
    documents = ["Berlin has many museums. " * 200, "Berlin has 3.5 million inhabitants.", "Cats."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)
    pairs = tokenizer([query] * 3, documents, padding=True, truncation=True, return_tensors="pt")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER)
    expected = model(**pairs).logits[:, 0].tolist()

    ranked = stranger.deploy(f"hf:{RERANKER}", budget=0).rerank(query, documents)
    assert ranked[0].document == documents[1]
    assert {found.index: found.relevance_score for found in ranked} == pytest.approx(
        dict(enumerate(expected)), abs=1e-4
    )
