"""The published all-MiniLM-L6-v2. The figures come from sentence-transformers."""

import shutil

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import luminal as lm
from luminal.models.hub import open_repository
from tests.sdk.models.saved import (
    answer,
    assert_same_vectors,
    edit,
    embed,
    list_modules,
    reference,
    tokenizer_of,
)

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["Hello world", "", "Ça va? 你好, a rather longer text with UPPER case and naïve accents."]


@pytest.fixture(scope="module")
def published():
    lm.load(MINILM)
    return open_repository(MINILM).path("config.json").parent


@pytest.fixture
def copy(published, tmp_path):
    return shutil.copytree(published, tmp_path / "copy")


def test_minilm_gives_the_published_vectors(published):
    vectors = embed(MINILM, TEXTS)
    assert vectors[0, :2] == pytest.approx([-0.034477, 0.031023], abs=2e-6)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-6)
    assert_same_vectors(vectors, reference(published, TEXTS))


def test_an_exported_file_keeps_the_task_and_the_tokenizer(published, tmp_path):
    lm.load(MINILM).save(tmp_path / "graph.lmg")
    bundle = lm.load(tmp_path / "graph.lmg").bundle()
    assert (bundle.name, bundle.task.vocabulary) == ("all-MiniLM-L6-v2", 30522)
    assert embed(tmp_path / "graph.lmg", TEXTS[:1])[0, 0] == pytest.approx(-0.034477, abs=2e-6)


def test_the_modules_decide_the_vector(copy):
    edit(copy / "1_Pooling/config.json", pooling_mode="cls")
    assert embed(copy, TEXTS[:1])[0, 0] == pytest.approx(0.0259, abs=1e-4)
    edit(copy / "1_Pooling/config.json", pooling_mode="mean")
    list_modules(copy, "Pooling")
    assert np.linalg.norm(embed(copy, TEXTS[:1])) == pytest.approx(5.7268, abs=1e-4)


def test_a_dense_module_projects_before_normalising(copy):
    (copy / "2_Dense").mkdir()
    modules.Dense(384, 8).save(str(copy / "2_Dense"))
    list_modules(copy, "Pooling", "Dense", "Normalize")
    vectors = embed(copy, TEXTS)
    assert vectors.shape == (3, 8)
    assert_same_vectors(vectors, reference(copy, TEXTS))


def test_a_new_save_gives_the_same_vectors_and_limit(published, tmp_path):
    SentenceTransformer(str(published), device="cpu").save(str(tmp_path), create_model_card=False)
    assert lm.load(tmp_path).program().packing.longest == 256
    assert_same_vectors(embed(tmp_path, TEXTS), reference(published, TEXTS))


def test_texts_are_cut_at_256_tokens(published):
    texts = ["a " * 254 + "zebra", "a " * 253 + "zebra"]
    assert_same_vectors(embed(published, texts), reference(published, ["a " * 254, texts[1]]))


def test_the_stored_tokenizer_neither_pads_nor_cuts(published):
    tokenizer = tokenizer_of(lm.load(published))
    assert tokenizer.encode("Hello world").ids == [101, 7592, 2088, 102]
    assert len(tokenizer.encode("a " * 300).ids) == 302


@pytest.mark.long
def test_the_published_mpnet_gives_its_librarys_vectors():
    name, texts = "sentence-transformers/all-mpnet-base-v2", [*TEXTS, "many different words " * 200]
    vectors = answer(lm.load(f"hf:{name}"), texts, compiled=True)["embeddings"]
    assert_same_vectors(vectors, SentenceTransformer(name, device="cpu").encode(texts))
