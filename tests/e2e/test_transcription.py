"""The route that transcribes, through OpenAI's client. The model is a small random Whisper."""

import re

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer

from luminal.client.steps import ApiError
from tests.speech import saved, sounds

SPEECH = sounds.samples_of(sounds.SENTENCE)
WINDOW = SPEECH[2000:18_000]
CLIP = sounds.encoded(WINDOW)


def silence(seconds):
    return sounds.encoded(np.zeros(seconds * 1000, np.int16), "flac", "flac", 1000, given_rate=1000)


@pytest.fixture(scope="module")
def expected(operator, tmp_path_factory):
    """Deploys the model, and gives what transformers makes of `WINDOW`: tokens and text."""
    folder = tmp_path_factory.mktemp("small-whisper")
    model = saved.save_whisper(folder, encoder_layers=1, decoder_layers=1)
    operator.deploy(folder, "ears", budget=0)
    prompt = [saved.START, saved.ENGLISH, saved.TRANSCRIBE, saved.UNTIMED]
    ids = saved.greedy(model, WINDOW, prompt, model.config.max_target_positions - len(prompt))
    ids = ids[: [*ids, saved.END].index(saved.END) + 1]
    words = [token for token in ids if token < saved.END]
    assert words
    return ids, Tokenizer.from_file(str(folder / "tokenizer.json")).decode(words).strip()


@pytest.fixture
def transcribe(api, expected):
    def call(file=CLIP, **options):
        options = {"model": "ears", "language": "en"} | options
        return api.audio.transcriptions.create(file=file, **options)

    return call


def test_stereo_under_a_wrong_name_is_heard_and_paid_for(transcribe, client, expected):
    stereo = sounds.encoded([WINDOW, WINDOW], "flac", "flac", layout="stereo")
    heard, (ids, text) = transcribe(("wrong.mp3", stereo)), expected
    assert (heard.text, heard.usage.seconds) == (text, 1)
    receipt = client.receipt(heard._request_id)
    assert (receipt.status, receipt.model, receipt.output_tokens) == ("ok", "ears", len(ids))
    assert receipt.charge_nanousd == client.usage().charge_nanousd > 0


def test_text_and_subtitles_are_plain_bodies(transcribe, expected):
    assert transcribe(response_format="text") == f"{expected[1]}\n"
    assert re.match(r"1\n00:00:00,\d{3} --> 00:00:0\d,\d{3}\n.", transcribe(response_format="srt"))
    assert re.match(r"WEBVTT\n\n00:00:00\.\d{3} --> ", transcribe(response_format="vtt"))


def test_all_windows_of_a_long_recording_are_on_one_receipt(client, expected):
    heard = client.transcribe("ears", sounds.encoded(SPEECH[:48_000], rate=44_100))
    assert heard.language in ("english", "german") and heard.duration == pytest.approx(3, abs=0.01)
    assert heard.segments[0].start < 1 < 2 < heard.segments[-1].end <= 3
    assert [receipt.id for receipt in client.requests()] == [heard.request_id]


def test_a_repeat_is_the_same_sample_and_is_charged_once(transcribe, client):
    options = {"temperature": 1, "extra_headers": {"Idempotency-Key": "once"}}
    first, second = transcribe(**options), transcribe(**options)
    assert (first.text, first._request_id) == (second.text, second._request_id)
    assert client.usage().requests == 1
    assert transcribe(temperature=1).text != first.text


def test_a_cap_ends_a_long_recording_and_is_never_passed(operator, client, expected):
    first = client.receipt(client.transcribe("ears", CLIP).request_id)
    cap = 5 * max(first.charge_nanousd, operator.model("ears").quote.window.charge_nanousd)
    operator.set_cap(cap, key_id=first.key_id)
    with pytest.raises(ApiError) as refusal:
        client.transcribe("ears", silence(3600))
    assert (refusal.value.status, refusal.value.code) == (402, "insufficient_quota")
    assert first.charge_nanousd < client.usage().charge_nanousd <= cap


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"file": b"Not a recording."}, "cannot be decoded"),
        ({"language": "klingon"}, "language: 'klingon' is not among"),
        ({"temperature": 2}, "temperature"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "ask for 'segment'"),
        ({"stream": True}, "stream: true is not supported"),
        ({"include": ["logprobs"]}, "include: not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_fault_and_is_free(transcribe, client, options, fault):
    with pytest.raises(openai.BadRequestError, match=fault):
        transcribe(**options)
    assert client.usage().charge_nanousd == 0


def test_a_recording_too_long_or_too_large_is_refused_and_free(transcribe, client):
    for content, fault in ((silence(3601), "limit of 3600 s"), (bytes(8 * 2**20), "limit")):
        with pytest.raises(openai.APIStatusError, match=fault) as refusal:
            transcribe(content)
        assert refusal.value.status_code == 413
    assert client.usage().charge_nanousd == 0


def test_each_kind_of_model_points_to_its_own_route(api, http, affine, expected):
    with pytest.raises(openai.BadRequestError, match="call /v1/audio/transcriptions"):
        api.completions.create(model="ears", prompt="Hi")
    with pytest.raises(openai.BadRequestError, match="does not transcribe speech"):
        api.audio.transcriptions.create(model="affine", file=CLIP)
    refusal = http.post("/v1/audio/transcriptions", json={"model": "ears"})
    assert refusal.status_code == 400 and "multipart/form-data" in refusal.text
