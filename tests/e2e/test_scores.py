"""Classifying and reranking, against transformers."""

import numpy as np
import pytest
import torch
import transformers

from tests.sdk.models.saved import save_encoder

TEXTS = ["Hello world", "b a hello b", "a b " * 20]
QUERY = "hello a"


def deploy(operator, folder, name, **options):
    model = save_encoder(folder, head="ForSequenceClassification", **options).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def logits(*texts):
        with torch.no_grad():
            return model(**tokenizer(*texts, truncation=True, return_tensors="pt")).logits[0]

    return operator.deploy(folder, name, budget=0), logits


@pytest.fixture(scope="module")
def mood(operator, tmp_path_factory):
    labels = dict(enumerate(["sad", "<calm>", "glad"]))
    endpoint, logits = deploy(operator, tmp_path_factory.mktemp("mood"), "mood", id2label=labels)
    return endpoint, torch.stack([logits(text) for text in TEXTS])


@pytest.fixture(scope="module")
def ranker(operator, tmp_path_factory):
    endpoint, logits = deploy(operator, tmp_path_factory.mktemp("ranker"), "ranker", num_labels=1)
    return endpoint, torch.cat([logits(QUERY, text) for text in TEXTS])


def test_classify_gives_each_texts_probabilities_and_best_label(http, mood):
    endpoint, logits = mood
    response = http.post(endpoint.url, json={"model": "mood", "input": TEXTS})
    reply = response.json()
    assert endpoint.url.endswith("/v1/classify")
    assert (reply["id"], reply["object"]) == (response.headers["X-Request-Id"], "list")
    assert reply["usage"]["total_tokens"] == 4 + 6 + 12
    assert [(item["index"], item["label"], item["num_classes"]) for item in reply["data"]] == [
        (index, ["sad", "<calm>", "glad"][best], 3) for index, best in enumerate(logits.argmax(1))
    ]
    np.testing.assert_allclose([i["probs"] for i in reply["data"]], logits.softmax(1), atol=1e-5)


def test_without_the_activation_the_logits_come_back(http, mood):
    body = {"model": "mood", "input": TEXTS[0], "use_activation": False}
    (item,) = http.post("/v1/classify", json=body).json()["data"]
    np.testing.assert_allclose(item["probs"], mood[1][0], atol=1e-5)


def test_rerank_puts_the_most_relevant_document_first(http, ranker):
    endpoint, logits = ranker
    documents = [TEXTS[0], {"text": TEXTS[1]}, TEXTS[2]]
    reply = http.post(
        endpoint.url, json={"model": "ranker", "query": QUERY, "documents": documents}
    )
    assert reply.json()["results"] == [
        {
            "index": index,
            "document": {"text": TEXTS[index]},
            "relevance_score": pytest.approx(logits[index].sigmoid().item(), abs=1e-5),
        }
        for index in logits.argsort(descending=True).tolist()
    ]


def test_the_sdk_classifies_and_reranks(mood, ranker):
    (found,) = mood[0].classify(TEXTS[1])
    np.testing.assert_allclose(found.probs, mood[1][1].softmax(0), atol=1e-5)
    (best,) = ranker[0].rerank(QUERY, TEXTS, top_n=1)
    assert best.document == TEXTS[best.index] == TEXTS[ranker[1].argmax()]


@pytest.mark.parametrize(
    ("route", "body", "fault"),
    [
        ("rerank", {"model": "mood", "query": "a", "documents": ["b"]}, "call /v1/classify"),
        ("embeddings", {"model": "ranker", "input": "a"}, "call /v1/rerank"),
        ("classify", {"model": "affine", "input": "a"}, "call /v2/models/affine/infer"),
        ("rerank", {"model": "ranker", "query": "", "documents": ["b"]}, "query"),
        ("rerank", {"model": "ranker", "query": "a", "documents": []}, "0 items"),
        ("rerank", {"model": "ranker", "query": "a", "documents": ["b", 7]}, "Document 1"),
        ("rerank", {"model": "ranker", "query": "a", "documents": ["b"], "top_n": -1}, "top_n"),
    ],
)
@pytest.mark.usefixtures("mood", "ranker", "affine")
def test_a_bad_request_names_its_fault(http, route, body, fault):
    response = http.post(f"/v1/{route}", json=body)
    assert response.status_code == 400
    assert fault in response.json()["error"]["message"]
