"""A small random Whisper, from its folder to the engine, beside transformers."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import luminal as lm
from luminal import lmg
from luminal.inspection.facts import inspect
from luminal.ir import caches, interpreter
from luminal.models.mel import log_mel
from luminal.sources import load_bundle
from luminal_compiler import Options, compile_bundle, explain
from luminal_executors import BadInputError, Run, open_device
from luminal_executors.generation import Engine, Limits, Request, Speech
from luminal_gateway.speech.spelling import Spelling
from tests.executors.generation.models import finish
from tests.speech import saved, sounds

SPEECH = sounds.samples_of(sounds.SENTENCE)
CLIPS = [SPEECH[2000:18_000], SPEECH[20_000:27_000], SPEECH[30_000:46_000]]
PROMPT = [saved.PREVIOUS, *range(40, 66), saved.START]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    model = saved.save_whisper(folder, num_mel_bins=128)
    lmg.write(load_bundle(folder), folder / "graph.lmg")
    return folder, model, lmg.read(folder / "graph.lmg")


class Interpreted:
    def __init__(self, program, ns):
        self._program, self._state, self._ns = program, {}, ns

    def run(self, inputs):
        return Run(interpreter.run(self._program, inputs, self._state), self._ns)


def interpreted(bundle, pages):
    limits = Limits(saved.SIZE, 48, pages, 32, source_pages=2, window_samples=16_000)
    step = Interpreted(caches.resized(bundle.main, pages), 10)
    return Engine(step, limits, encoder=Interpreted(bundle.encoder, 1000))


def requests(count=8):
    return [Request(PROMPT, count, speech=Speech(clip.tobytes())) for clip in CLIPS]


def check_replies(engine, model):
    """The prompts are alike, so a page that two sequences shared would show."""
    replies = finish(engine, *requests())
    expected = [saved.greedy(model, clip, PROMPT, 8) for clip in CLIPS]
    assert [choice.ids for (choice,), _ in replies] == expected
    assert len(set(map(tuple, expected))) == len(CLIPS)
    return [ending for _, ending in replies]


@pytest.mark.parametrize("bins", [80, 128])
def test_the_spectrogram_is_that_of_transformers(bins):
    graph = lm.Graph()
    log_mel(graph.input("samples", (16_000,)), bins).retrieve("mel")
    samples = {"samples": Speech(CLIPS[1].tobytes()).window(16_000)}
    mel = interpreter.run(graph.program(), samples)["mel"]
    np.testing.assert_allclose(mel.T, saved.features(CLIPS[1], bins)[0], atol=1e-4)


def test_sequences_that_share_steps_each_hear_their_own_sound(whisper):
    _, model, bundle = whisper
    assert not any(x.preemptions for x in check_replies(interpreted(bundle, 16), model))


@pytest.mark.long
def test_a_sequence_that_loses_its_pages_is_heard_again(whisper):
    _, model, bundle = whisper
    assert any(x.preemptions for x in check_replies(interpreted(bundle, 7), model))


def test_only_its_own_request_pays_for_an_encoder(whisper):
    engine = interpreted(whisper[2], 16)
    first, second, _ = requests(3)
    engine.add(first), engine.add(second)
    steps = [engine.step() for _ in range(3)]
    assert [(step.execution_ns, step.work) for step in steps] == [
        (1010, {0: len(PROMPT)}),
        (1010, {1: len(PROMPT)}),
        (10, {0: 1, 1: 1}),
    ]


@pytest.mark.parametrize(
    ("speech", "fault"), [(None, "only speech"), (Speech(bytes(32_002)), "at most 16000 samples")]
)
def test_a_request_needs_one_window_of_sound(whisper, speech, fault):
    with pytest.raises(BadInputError, match=fault):
        interpreted(whisper[2], 4).add(Request(PROMPT, speech=speech))


@pytest.mark.long
def test_compiled_graphs_give_the_same_replies_and_one_explanation(whisper, tmp_path):
    _, model, bundle = whisper
    bundle = replace(bundle, graphs={**bundle.graphs, "main": caches.resized(bundle.main, 16)})
    artifact, cpu = compile_bundle(bundle, tmp_path, Options(budget=0)), open_device("cpu")
    encoder = cpu.load(artifact.encoder)
    check_replies(Engine(cpu.load(artifact), Limits.of(artifact, 48), encoder=encoder), model)
    assert "The encoder. Fixed sizes" in explain(tmp_path).text()


def test_the_task_is_read_from_the_tokenizer_and_the_settings(whisper):
    _, model, bundle = whisper
    task, facts = bundle.task, inspect(bundle)
    assert (task.kind, task.window_samples, task.context) == ("transcription", 16_000, 48)
    assert task.languages == {"en": saved.ENGLISH, "de": saved.GERMAN}
    assert (task.markers.silence, task.suppressed) == (saved.SILENCE, (0, 1))
    waves_and_filters = (2 * 400 + 128) * 201
    assert facts.parameters == model.num_parameters() + waves_and_filters
    assert ("Languages", "de, en") in facts.rows()


@pytest.mark.long
def test_an_english_model_with_its_own_output_table_loads(tmp_path):
    model = saved.save_whisper(tmp_path, multilingual=False, tie_word_embeddings=False)
    bundle = load_bundle(tmp_path)
    assert bundle.task.languages == {}
    check_replies(interpreted(bundle, 16), model)


def test_a_prompt_that_spells_a_marker_is_still_text(whisper):
    spelling, text = Spelling(whisper[2]), " <|endoftext|><|0.02|> né"
    assert max(ids := spelling.ids(text)) < saved.END
    assert spelling.text([saved.START, *ids, saved.UNTIMED + 1]) == text


@pytest.mark.parametrize(
    ("setting", "fault"),
    [
        ({"activation_function": "relu"}, "sets activation_function to 'relu'"),
        ({"architectures": ["WhisperForAudioClassification"]}, "does not transcribe"),
        ({"decoder_attention_heads": 3}, "a width of 64 among 3 heads"),
        ({"num_mel_bins": 80}, "does not match its config.json"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(whisper, tmp_path, setting, fault):
    file = shutil.copytree(whisper[0], tmp_path / "changed") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | setting))
    with pytest.raises(lm.LuminalError, match=fault):
        load_bundle(file.parent)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"window_samples": 32_000}, "the encoder must have 'samples' alone"),
        ({"suppressed": (saved.SIZE,)}, f"the token {saved.SIZE} is outside"),
        ({"languages": {"<b>": saved.ENGLISH}}, "is not the code of a language"),
        ({"latest_start": -1}, "cannot start by the timestamp -1"),
        ({"context": 100}, "takes 6 pages of cache, not 4"),
        (None, "needs a graph 'encoder'"),
    ],
)
def test_a_file_whose_task_does_not_fit_its_graphs_is_refused(whisper, tmp_path, change, fault):
    bundle = whisper[2]
    graphs = bundle.graphs if change else {"main": bundle.main}
    changed = replace(bundle, graphs=graphs, task=replace(bundle.task, **change or {}))
    with pytest.raises(lm.FormatError, match=fault):
        lmg.write(changed, tmp_path / "graph.lmg")
        lmg.read(tmp_path / "graph.lmg")
