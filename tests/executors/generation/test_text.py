"""From tokens to text: their bytes, stop strings and grammars."""

import json

import numpy as np
import pytest
from llguidance import LLMatcher
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from luminal_executors import BadInputError
from luminal_executors.generation import Request, Sampling, Vocabulary
from tests.executors.generation.models import SIZE, engine, finish

SPELLINGS = ["<end>", "<call>", "Fra", "nce", "Ġis", "ĠParis", "ðŁ", "¦", "Ļ", *'{}":atruefls']
ID = {spelling: token for token, spelling in enumerate(SPELLINGS)}


def recite(*spellings, **options):
    """The text of each step, and how the reply finished, from a model that says just this."""
    script = [ID[spelling] for spelling in (*spellings, "<end>")]
    running, _ = engine(
        logits_of=lambda tokens: np.arange(SIZE) == script[len(tokens) - 1], spellings=SPELLINGS
    )
    running.add(Request([1], end_ids=[0], **options))
    deltas = []
    while running.busy:
        deltas += running.step().deltas
    return [delta.text for delta in deltas], deltas[-1].finish


def test_a_stop_string_across_tokens_never_shows_and_nothing_is_made_after_it():
    said = recite("Fra", "nce", "Ġis", "ĠParis", "Fra", stop=["Paris", "nce is P"])
    assert said == (["Fra", "", "", ""], "stop")


def test_what_only_began_like_a_stop_string_is_shown_after_all():
    assert recite("nce", "Fra", "nce", stop=["nce is"]) == (["", "nceFra", "", "nce"], "stop")


def test_a_character_of_three_tokens_comes_whole_or_as_one_replacement():
    assert recite("ðŁ", "¦", "Ļ") == (["", "", "🦙", ""], "stop")
    assert recite("ðŁ", "¦", "Ļ", max_tokens=2) == (["", "\ufffd"], "length")


def test_a_special_token_has_text_only_if_that_is_asked_for():
    assert recite("<call>", "Fra")[0] == ["", "Fra", ""]
    assert recite("<call>", "Fra", shown_ids=[1])[0] == ["<call>", "Fra", ""]


def test_a_random_model_keeps_to_its_schema():
    schema = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}
    grammar = LLMatcher.grammar_from_json_schema(
        schema | {"additionalProperties": False}, {"whitespace_flexible": False}
    )
    sampling = Sampling(temperature=5, top_k=3, seed=0)
    request = Request([1], 30, 8, sampling, end_ids=[0], grammar=grammar)
    ((choices, _),) = finish(engine(spellings=SPELLINGS)[0], request)
    assert {(c.text, c.finish) for c in choices} == {
        ('{"a":true}', "stop"),
        ('{"a":false}', "stop"),
    }


def test_a_grammar_that_does_not_compile_is_refused():
    with pytest.raises(BadInputError, match=r"format cannot be enforced: .*missing"):
        engine(spellings=SPELLINGS)[0].add(Request([1], end_ids=[0], grammar="start: missing"))


def test_byte_level_pieces_spell_the_text_that_was_encoded():
    alphabet = {c: i for i, c in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    tokenizer = Tokenizer(models.BPE(alphabet, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens(["<é t>"])
    text = "".join(map(chr, range(0x800))) + "<é t>🦙"
    vocabulary = Vocabulary(tokenizer.to_str().encode())
    assert b"".join(map(vocabulary.piece, tokenizer.encode(text).ids)) == text.encode()


def test_sentencepiece_pieces_have_their_spaces_and_bytes():
    tokenizer = Tokenizer(models.BPE({"▁Hi": 0, "<0x0A>": 1, "<0xF0>": 2, "é": 3}, []))
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    vocabulary = Vocabulary(tokenizer.to_str().encode())
    assert list(map(vocabulary.piece, range(5))) == [b" Hi", b"\n", b"\xf0", "é".encode(), b""]


def test_a_tokenizer_whose_tokens_have_no_fixed_bytes_is_refused():
    with pytest.raises(BadInputError, match="its decoder is WordPiece"):
        Vocabulary(json.dumps({"decoder": {"type": "WordPiece"}}).encode())
