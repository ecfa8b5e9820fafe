"""The rules for a transcript's tokens, and the walk through a recording. No model runs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import WhisperTimeStampLogitsProcessor

from luminal.bundle import Markers, TranscriptionTask
from luminal_executors.generation import Delta, Speech, Timestamps
from luminal_executors.generation.speech import Dictation
from luminal_gateway.errors import BadFieldError
from luminal_gateway.speech.forms import TranscriptionRequest
from luminal_gateway.speech.replies import reply
from luminal_gateway.speech.transcriber import Transcriber, Wishes

END, START, ENGLISH, GERMAN, TRANSCRIBE, PREVIOUS, SILENCE, UNTIMED, ZERO = range(10, 19)
SECOND = 16_000


def at(seconds):
    return ZERO + round(seconds * 50)


def transcriber(seconds, languages=None, **wishes):
    languages = {"en": ENGLISH, "de": GERMAN} if languages is None else languages
    markers = Markers(END, START, TRANSCRIBE, PREVIOUS, SILENCE, UNTIMED)
    task = TranscriptionTask(at(30) + 1, 12, 30 * SECOND, markers, languages, (), (), 50)
    return Transcriber(task, task.context, round(seconds * SECOND), Wishes(**wishes))


def take(heard, *ids):
    heard.take(Delta(0, 0, [*ids, END]))
    return heard.place / SECOND


def test_timestamps_obey_the_rules_of_transformers():
    settings = {"no_timestamps_token_id": UNTIMED, "max_initial_timestamp_index": 5}
    theirs = WhisperTimeStampLogitsProcessor(SimpleNamespace(eos_token_id=END, **settings), 1)
    speech = Speech(suppressed=[UNTIMED], timestamps=Timestamps(ZERO, ZERO + 5, END))
    rng, kinds = np.random.default_rng(0), set()
    for _ in range(20):
        ours, ids = Dictation(speech), [START]
        for _ in range(12):
            logits = rng.normal(np.arange(ZERO + 40) * -0.1, 2).astype(np.float32)
            expected = theirs(torch.tensor([ids]), torch.from_numpy(logits)[None])[0]
            np.testing.assert_array_equal(ours.masked(logits), expected)
            ids.append(int(expected.argmax()))
            ours.accept(ids[-1])
            kinds.add(tuple(token >= ZERO for token in ids[-2:]))
    assert len(kinds) == 4


def test_the_opening_takes_its_likeliest_choice_and_is_never_suppressed():
    dictation = Dictation(Speech(opening=[[2, 3]], suppressed=[3], suppressed_first=[0]))
    allowed = []
    for _ in range(3):
        allowed.append(
            np.isfinite(dictation.masked(np.float32([9, 8, 1, 2]))).nonzero()[0].tolist()
        )
        dictation.accept(allowed[-1][0])
    assert allowed == [[3], [1, 2], [0, 1, 2]]


def test_the_language_is_detected_once():
    heard = transcriber(40)
    assert heard.request(b"").speech.opening == [[ENGLISH, GERMAN], [TRANSCRIBE]]
    take(heard, GERMAN, TRANSCRIBE, at(0), 1, at(30))
    assert (heard.language, heard.request(b"").prompt) == ("de", [START, GERMAN, TRANSCRIBE])


def test_a_long_prompt_keeps_its_end_and_an_english_model_names_no_language():
    request = transcriber(5, languages={}, prompt=range(9), language="English").request(b"")
    assert request.prompt == [PREVIOUS, 4, 5, 6, 7, 8, START, UNTIMED]
    with pytest.raises(BadFieldError, match="'de' is not among the model's: en"):
        transcriber(5, languages={}, language="de")


def test_the_next_window_starts_where_the_last_whole_segment_ended():
    heard = transcriber(70, language="en")
    assert take(heard, at(0), 1, at(12), at(12), 2, at(26), at(27), 3) == 26
    assert take(heard, at(1), 3, at(9), at(9), 4, at(20)) == 56 and not heard.done
    assert take(heard, at(0), 5, at(29)) == 70 and heard.done
    found = [(x.start / SECOND, x.end / SECOND, x.ids[1]) for x in heard.segments]
    assert found == [(0, 12, 1), (12, 26, 2), (27, 35, 3), (35, 46, 4), (56, 70, 5)]


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("srt", "1\n01:00:01,500 --> 01:00:03,020\na <b> & c\n\n"),
        ("vtt", "WEBVTT\n\n01:00:01.500 --> 01:00:03.020\na &lt;b&gt; &amp; c\n\n"),
    ],
)
def test_no_text_can_break_out_of_its_cue(format, expected):
    heard = transcriber(4000, language="en")
    heard.place = 3600 * SECOND
    take(heard, at(1.5), 1, at(3.02), at(3.02))
    spelling = SimpleNamespace(text=lambda ids: " a <b>\n\n& c")
    wanted = TranscriptionRequest(file=b"", model="whisper", response_format=format)
    assert reply(wanted, heard, spelling, 4000).body.decode() == expected
