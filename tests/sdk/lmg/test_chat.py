"""A file that says it generates text is held to that."""

import json
from dataclasses import replace

import numpy as np
import pytest

import luminal as lm
from luminal import lmg
from luminal.bundle import Bundle, ChatTask
from luminal.ir import caches, interpreter
from luminal.lmg.encoder import encode
from tests.decoders import decoder, step
from tests.sdk.lmg.test_faults import MAIN, changed, written

TASK = ChatTask(200, 1024, (2, 5), {"bos_token": "<s>"})
ASSETS = {"tokenizer.json": b'{"model": {"vocab": {"a": 0}}}', "chat_template.jinja": b"{{ 1 }}"}


@pytest.fixture(scope="module")
def bundle():
    return Bundle({"main": decoder("q4")}, TASK, "tiny", ASSETS)


def one_cache(page, *, summed=False):
    graph = lm.Graph()
    graph.page()
    cache = graph.state("cache", np.broadcast_to(np.float32(0), (32, page)))
    row = cache.sum() if summed else graph.zeros(())
    (graph.inputs["wanted"][:, None] + graph.zeros((200,)) + row).retrieve("logits")
    return graph.program()


def test_a_chat_model_comes_back_as_it_was_with_no_bytes_for_its_caches(bundle, tmp_path):
    lmg.write(bundle, tmp_path / "g.lmg")
    found, inputs = lmg.read(tmp_path / "g.lmg"), step(([3, 4, 5], 3, [7]))
    assert (found.task, found.assets, found.main.paging) == (TASK, ASSETS, bundle.main.paging)
    np.testing.assert_equal(*(interpreter.run(x.main, inputs) for x in (found, bundle)))
    assert not any(key.startswith("state") for key in encode(bundle)[1])


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        (("task", "vocabulary"), 201, "'logits': float32, 201"),
        (("task", "context"), 1, "no room"),
        (("task", "context"), 2**40, "tokens of context"),
        (("task", "context"), 64, "takes 2 pages of cache, not 32"),
        (("task", "end_tokens"), [200], "end token 200"),
        (("task", "end_tokens"), [1] * 300, "256 end tokens"),
        (("task", "special_tokens"), {"messages": "x"}, "'messages' is not the name"),
        (("task", "special_tokens"), {"bos_token": "\ud800"}, "not valid Unicode"),
        (("task", "special_tokens"), {"bos_token": 1}, "must be a string"),
        ((*MAIN, "paging"), {"page_tokens": 0}, "A page holds"),
        ((*MAIN, "paging"), {"page_tokens": 32, "more": 1}, "'more' is unknown"),
        ((*MAIN, "states", "keys.0", "initial"), "ones", "must start blank"),
    ],
)
def test_a_manifest_that_its_graph_does_not_bear_out_is_refused(
    bundle, tmp_path, path, value, fault
):
    manifest, tensors = encode(bundle)
    tensors |= {"ones": np.ones((1, 1, 1, 1), np.float32)} if value == "ones" else {}
    manifest = changed(json.loads(json.dumps(manifest)), path, value)
    with pytest.raises(lm.FormatError, match=fault):
        lmg.read(written(tmp_path, manifest, tensors))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda program: replace(program, paging=None), "must be a paged step"),
        (lambda program: caches.resized(program, 2**30), "32 pages of cache, not 1073741824"),
        (lambda program: one_cache(2**30), "bytes of cache for each token"),
        (lambda program: one_cache(0), "less than a byte"),
        (lambda program: one_cache(32, summed=True), "only be scattered to and gathered from"),
    ],
)
def test_caches_that_could_not_be_sized_are_refused(bundle, tmp_path, change, fault):
    with pytest.raises(lm.FormatError, match=fault):
        lmg.write(replace(bundle, graphs={"main": change(bundle.main)}), tmp_path / "g.lmg")


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("chat_template.jinja", b"\xff", "not UTF-8"),
        ("chat_template.jinja", b"x" * 300_000, "bytes of template"),
        ("tokenizer.json", b'{"model": {"vocab": {"a": 200}}}', "outside a vocabulary of 200"),
    ],
    ids=["bytes", "length", "ids"],
)
def test_assets_that_do_not_fit_are_refused(bundle, tmp_path, name, content, fault):
    with pytest.raises(lm.FormatError, match=fault):
        lmg.write(replace(bundle, assets=ASSETS | {name: content}), tmp_path / "g.lmg")
