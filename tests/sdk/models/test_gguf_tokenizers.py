"""Tokenizers rebuilt from GGUF metadata, against the originals."""

import io
import json
from pathlib import Path

import pytest
import sentencepiece
import transformers
from tokenizers import Regex, Tokenizer, pre_tokenizers
from transformers.convert_slow_tokenizer import TikTokenConverter

import luminal as lm
from luminal.models.gguf.tokenizer import read_language
from luminal.models.hub import open_repository
from tests.sdk.models.ggufs import BYTES

TEXTS = [
    "",
    " ",
    "Hello world",
    "  two  spaces,\ttabs\r\n\n and     a run \n",
    "I'VE 1234567 cats; they're 3.14159% naïve, cafe\u0301!!!\n",
    "你好，世界 🦙 Привет",  # noqa: RUF001
    "def camelCase(x):\n    return x[0] / 2  # ok\n",
]


def language(family="llama", **keys):
    metadata = BYTES | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return read_language(metadata | {"general.architecture": family}, "m.gguf")


def rebuilt(family="llama", **keys):
    return Tokenizer.from_buffer(language(family, **keys).tokenizer)


@pytest.fixture(scope="module")
def smollm():
    return open_repository("hf:HuggingFaceTB/SmolLM2-135M-Instruct").text("tokenizer.json")


def original(smollm, pre):
    """SmolLM2's vocabulary, split as transformers does for the family that `pre` names."""
    tokenizer = Tokenizer.from_str(smollm)
    if pre == "qwen2":
        qwen = transformers.Qwen2Tokenizer().backend_tokenizer
        tokenizer.normalizer, tokenizer.pre_tokenizer = qwen.normalizer, qwen.pre_tokenizer
    elif pre == "llama-bpe":
        words = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
        tokenizer.model.ignore_merges = True
    return tokenizer


@pytest.mark.parametrize("pre", ["smollm", "qwen2", "llama-bpe"])
def test_byte_pairs_give_the_ids_of_the_original(smollm, pre):
    model, theirs = json.loads(smollm)["model"], original(smollm, pre)
    tokens, special = sorted(model["vocab"], key=model["vocab"].get), range(17)
    kinds = [3 if number in special else 1 for number in range(len(tokens))]
    ours = rebuilt(pre=pre, tokens=tokens, token_type=kinds, merges=model["merges"])
    for text in [*TEXTS, "<|im_start|>user\nHi<|im_end|>\n"]:
        found, expected = ours.encode(text, add_special_tokens=False), theirs.encode(text)
        assert (found.ids, found.word_ids) == (expected.ids, expected.word_ids)
        assert ours.decode(found.ids) == theirs.decode(expected.ids)


@pytest.mark.parametrize("prefix", [True, False])
def test_sentencepiece_gives_the_ids_of_the_original(prefix):
    lines, trained = Path(json.__file__).read_text().splitlines(), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=trained,
        model_type="bpe",
        vocab_size=900,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        add_dummy_prefix=prefix,
        num_threads=1,
        minloglevel=2,
    )
    theirs = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    ids = list(range(len(theirs)))
    ours = rebuilt(
        model="llama",
        tokens=theirs.id_to_piece(ids),
        scores=theirs.get_score(ids),
        token_type=[2, 3, 3] + [6] * 256 + [1] * (len(ids) - 259),
        add_space_prefix=prefix,
    )
    for text in TEXTS + lines:
        assert ours.encode(text).ids == theirs.encode(text, add_bos=True)
        assert ours.decode(theirs.encode(text)) == text


@pytest.mark.parametrize(
    ("keys", "start"),
    [
        ({}, []),
        ({"add_bos_token": True}, [1]),
        ({"pre": "llama-bpe"}, [1]),
        ({"pre": "llama-bpe", "add_bos_token": False}, []),
    ],
)
def test_bos_is_added_if_the_file_or_else_its_family_says_so(keys, start):
    assert rebuilt(**keys).encode("").ids == start


def test_tool_tags_are_text_padding_is_no_token_and_a_turns_end_is_known_by_name():
    tokens = ["a", "<s>", "</s>", "<tool_call>", "[PAD4]", "<|eot_id|>", "<|end|>"]
    found = language(tokens=tokens, token_type=[1, 3, 3, 4, 5, 3, 1])
    tokenizer = Tokenizer.from_buffer(found.tokenizer)
    assert tokenizer.encode("a<tool_call><|eot_id|>").ids == [0, 3, 5]
    assert tokenizer.decode([1, 0, 3, 4, 5]) == "a<tool_call>"
    assert set(found.end_tokens) == {2, 5}
    assert found.special_tokens == {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.mark.parametrize(("family", "ids"), [("llama", [3, 4, 5, 6]), ("phi3", [3, 4, 6])])
def test_phi3_drops_the_space_after_its_markers(family, ids):
    tokens = ["<unk>", "<s>", "</s>", "<|user|>", "▁", "\n", "a"]
    tokenizer = rebuilt(family, model="llama", tokens=tokens, token_type=[2, 3, 3, 3, 1, 1, 1])
    assert tokenizer.encode("<|user|>\na").ids == [1, *ids]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"pre": "falcon"}, "falcon"),
        ({"model": "t5"}, "t5"),
        ({"add_eos_token": True}, "add_eos_token"),
        ({"token_type": [1]}, "a type and a score"),
    ],
)
def test_a_tokenizer_that_cannot_be_rebuilt_is_refused_by_name(keys, named):
    with pytest.raises(lm.LuminalError, match=named):
        language(**keys)
