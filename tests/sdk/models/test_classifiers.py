from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder

import luminal as lm
from luminal import lmg
from luminal.bundle import ClassificationTask
from tests.sdk.models.saved import FAMILIES, TEXTS, answer, edit, save_encoder

HEAD = "ForSequenceClassification"
PAIRS = [("Hello world", "a b"), ("b", "world [PAD] hello"), ("a b " * 20, "hello b a " * 9)]
IDENTITY, TANH = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Tanh"


def pipeline_scores(folder, texts):
    """What transformers' own pipeline gives, in the order of the labels."""
    classify = transformers.pipeline("text-classification", str(folder), top_k=None, device="cpu")
    numbers = classify.model.config.label2id
    found = classify(texts, truncation=True)
    return [[x["score"] for x in sorted(row, key=lambda x: numbers[x["label"]])] for row in found]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_logits_of_its_library_for_pairs(tmp_path, family):
    model = save_encoder(tmp_path, family, HEAD, num_labels=3).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    with torch.no_grad():
        expected = [
            model(**tokenizer(*pair, truncation=True, return_tensors="pt")).logits[0]
            for pair in PAIRS
        ]
    logits = answer(lm.load(tmp_path), PAIRS)["logits"]
    np.testing.assert_allclose(logits, torch.stack(expected), atol=2e-5)


@pytest.mark.parametrize(
    ("labels", "problem"),
    [(3, None), (1, None), (3, "multi_label_classification"), (1, "regression")],
)
def test_scores_are_those_of_the_transformers_pipeline(tmp_path, labels, problem):
    save_encoder(tmp_path, head=HEAD, num_labels=labels, problem_type=problem)
    scores = answer(lm.load(tmp_path), TEXTS)["scores"]
    np.testing.assert_allclose(scores, pipeline_scores(tmp_path, TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"sbert_ce_default_activation_function": IDENTITY},
        {"sentence_transformers": {"activation_fn": TANH}},
    ],
)
def test_a_cross_encoder_scores_as_its_library_does_in_each_layout(tmp_path, setting):
    old, new = tmp_path / "old", tmp_path / "new"
    save_encoder(old, head=HEAD, num_labels=1)
    edit(old / "config.json", **setting)
    model = CrossEncoder(str(old), device="cpu", local_files_only=True)
    model.save(str(new), create_model_card=False)
    for folder in (old, new):
        scores = answer(lm.load(folder), PAIRS)["scores"]
        np.testing.assert_allclose(scores[:, 0], model.predict(PAIRS), atol=1e-5)


def test_an_exported_file_keeps_the_labels_in_numeric_order(tmp_path):
    names = [f"é {number}" for number in range(11)]
    save_encoder(tmp_path, head=HEAD, id2label=dict(enumerate(names)))
    lm.load(tmp_path).save(tmp_path / "graph.lmg")
    assert lm.load(tmp_path / "graph.lmg").bundle().task == ClassificationTask(10, tuple(names))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"id2label": {"0": "no", "2": "yes"}}, "no gap"),
        ({"id2label": {"0": "only"}}, r"\[2, 16\].*\[1, 16\]"),
        ({"sbert_ce_default_activation_function": "os.system"}, "os.system"),
    ],
)
def test_a_head_that_cannot_be_built_says_why(tmp_path, changes, fault):
    save_encoder(tmp_path, head=HEAD)
    edit(tmp_path / "config.json", **changes)
    with pytest.raises(lm.LuminalError, match=fault):
        lm.load(tmp_path)


@pytest.mark.parametrize(
    ("head", "labels", "fault"),
    [
        (HEAD, ("one",), "1 labels, but 'scores' has 2"),
        (HEAD, ("one", 2), "label must be a string"),
        (HEAD, ("one", "\ud800"), "Unicode"),
        ("Model", ("one", "two"), "token_type_ids"),
    ],
)
def test_a_file_whose_graph_belies_its_task_is_refused(tmp_path, head, labels, fault):
    save_encoder(tmp_path, head=head)
    bundle = replace(lm.load(tmp_path).bundle(), task=ClassificationTask(10, labels))
    with pytest.raises(lm.FormatError, match=fault):
        lmg.write(bundle, tmp_path / "graph.lmg")


@pytest.mark.long
def test_the_published_cross_encoder_scores_as_its_library_does():
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "How many people live in Berlin?"
    pairs = [(query, text) for text in ("About 3.5 million do.", "It has museums.", "word " * 600)]
    scores = answer(lm.load(f"hf:{name}"), pairs, compiled=True)["scores"]
    expected = CrossEncoder(name, device="cpu").predict(pairs)
    np.testing.assert_allclose(scores[:, 0], expected, atol=1e-4)


@pytest.mark.long
def test_a_published_classifier_scores_as_its_pipeline_does():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    graph, texts = lm.load(f"hf:{name}"), ["A lovely film.", "Dull, and far too long."]
    assert graph.bundle().task.labels == ("NEGATIVE", "POSITIVE")
    scores = answer(graph, texts, compiled=True)["scores"]
    np.testing.assert_allclose(scores, pipeline_scores(name, texts), atol=1e-5)
