"""The published models, compiled, beside transformers."""

import pytest

from luminal.sources import load_bundle
from luminal_compiler import Options, compile_bundle
from tests.speech import sounds
from tests.speech.local import Ours, Transformers

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=["openai/whisper-tiny", "openai/whisper-base"])
def both(request, tmp_path_factory):
    bundle = load_bundle(f"hf:{request.param}")
    artifact = compile_bundle(bundle, tmp_path_factory.mktemp("whisper"), Options(budget=0))
    return Ours(bundle, artifact), Transformers(request.param)


@pytest.mark.parametrize(
    "file", [sounds.SENTENCE, sounds.GERMAN, sounds.STORY], ids=lambda x: x.stem
)
def test_greedy_transcripts_and_their_times_are_those_of_transformers(both, file):
    (ours, theirs), samples = both, sounds.samples_of(file)
    assert ours.text(samples) == theirs.text(samples)
    expected, seconds = theirs.segments(samples), len(samples) / sounds.SAMPLE_RATE
    segments = ours.segments(samples, timed=True)
    assert [ours.spelling.text(x.ids) for x in segments] == [text for _, _, text in expected]
    times = [time / sounds.SAMPLE_RATE for x in segments for time in (x.start, x.end)]
    wanted = [time for x in expected for time in x[:2]]
    # Transformers fills up a lone window with silence, but the last of several with zero features.
    if last := segments[-1].window.start:
        wanted[-1] = last / sounds.SAMPLE_RATE + theirs.segments(samples[last:])[-1][1]
    assert times == pytest.approx([min(time, seconds) for time in wanted])


def test_a_prompt_and_a_language_act_as_in_transformers(both):
    (ours, theirs), samples = both, sounds.samples_of(sounds.SENTENCE)
    prompt = sounds.PLAIN_PROMPT
    prompted = ours.text(samples, language="en", prompt=ours.spelling.ids(f" {prompt}"))
    assert prompted == theirs.text(samples, language="en", prompt=prompt) != ours.text(samples)
    assert ours.text(samples, language="fr") == theirs.text(samples, language="fr")
