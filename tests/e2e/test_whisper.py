"""whisper-tiny through OpenAI's client. The expected words are those of transformers."""

import re

import numpy as np
import pytest

from tests.e2e.test_examples import run
from tests.speech import sounds

pytestmark = pytest.mark.long

SAID = "Good morning. The next train to the coast leaves at noon."
SPEECH = sounds.samples_of(sounds.SENTENCE)
CLIP = sounds.SENTENCE.read_bytes()


@pytest.fixture(scope="module")
def printed(platform, tmp_path_factory):
    """By the example, which deploys the model."""
    return run(platform, tmp_path_factory.mktemp("example"), "transcribe.py")


@pytest.fixture
def transcribe(api, printed):
    def call(file=CLIP, **options):
        return api.audio.transcriptions.create(model="whisper", file=file, **options)

    return call


def test_the_example_prints_timed_words_and_their_charge(printed):
    assert " ".join(re.findall(r"\d\.\d\d +\d\.\d\d  (.+)", printed)) == SAID
    assert re.search(r"\d\.\d s of English took \d+\.\d\d s and cost \$0\.0+[1-9]", printed)


def test_speech_at_44_1_khz_in_one_of_two_channels_is_heard(transcribe):
    stereo = sounds.encoded([np.zeros_like(SPEECH), SPEECH], rate=44_100, layout="stereo")
    assert transcribe(stereo).text == SAID


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("flac", "flac"),
        ("mp3", "libmp3lame"),
        ("mp4", "aac"),
        ("ipod", "aac"),
        ("ogg", "libopus"),
        ("wav", "pcm_s16le"),
        ("webm", "libopus"),
    ],
)
def test_a_container_is_told_by_its_content_and_text_is_a_plain_body(transcribe, container, codec):
    content = sounds.encoded(SPEECH, container, codec, 48_000)  # Sent under the name `upload`.
    assert transcribe(content, response_format="text") == f"{SAID}\n"


def test_all_of_a_recording_over_30_s_is_transcribed(transcribe):
    heard = transcribe(sounds.STORY.read_bytes(), response_format="verbose_json")
    assert heard.text.startswith("the old lighthouse stood at the end of a narrow road.")
    assert heard.text.endswith("it is open every day of the week.")
    assert heard.text == "".join(segment.text for segment in heard.segments).strip()
    times = [time for segment in heard.segments for time in (segment.start, segment.end)]
    assert times == sorted(times) and 35 < heard.duration - 1 < times[-1] <= heard.duration + 0.001
    assert all(-1 < x.avg_logprob < 0 < x.no_speech_prob < 0.2 for x in heard.segments)


def test_the_command_detects_the_language(platform, printed):
    heard = platform.json("transcribe", "whisper", sounds.GERMAN)
    assert heard["language"] == "german" and heard["text"].startswith("Guten Morgen.")


def test_subtitles_hold_the_words(transcribe, platform):
    srt = transcribe(response_format="srt")
    assert re.match(r"1\n00:00:00,000 --> 00:00:0\d,\d{3}\nGood morning\.", srt)
    vtt = platform.luminal("transcribe", "whisper", sounds.SENTENCE, "--subtitles", "vtt").stdout
    assert re.match(r"WEBVTT\n\n00:00:00\.000 --> 00:00:0\d\.\d{3}\nGood morning\.", vtt)


def test_a_language_and_a_prompt_reach_the_model(transcribe):
    assert transcribe(language="de", response_format="verbose_json").language == "german"
    assert transcribe(prompt=sounds.PLAIN_PROMPT).text == SAID.lower().replace(".", "")
