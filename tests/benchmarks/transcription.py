"""Whisper beside transformers: from samples to text, greedy, in float32, with no search."""

import tempfile
from functools import partial
from pathlib import Path

from luminal.bundle import SAMPLE_RATE
from luminal.sources import load_bundle
from luminal_compiler import Options, compile_bundle
from tests.benchmarks import table
from tests.benchmarks.turns import take_long_turns, undisturbed

MODELS = ("openai/whisper-tiny", "openai/whisper-base")


def run(threads, rounds):
    table.heading("ms", "Luminal", "transformers", "speed-up")
    for name in MODELS:
        bundle, options = load_bundle(f"hf:{name}"), Options(budget=0, threads=threads, cache=None)
        with tempfile.TemporaryDirectory() as folder:
            compare(name, bundle, compile_bundle(bundle, Path(folder), options), threads, rounds)


def compare(name, bundle, artifact, threads, rounds):
    """To detect the language, transformers runs its encoder once more. So both ways are timed."""
    import torch
    import transformers

    from tests.speech import local, sounds

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    sides = {"ours": local.Ours(bundle, artifact, threads), "theirs": local.Transformers(name)}
    for file, language in ((sounds.SENTENCE, "en"), (sounds.SENTENCE, None), (sounds.STORY, "en")):
        samples = sounds.samples_of(file)
        label = f"{Path(name).name}, {len(samples) / SAMPLE_RATE:.0f} s, language "
        label += "given" if language else "detected"
        calls = {x: partial(side.text, samples, language=language) for x, side in sides.items()}
        assert calls["ours"]() == calls["theirs"]()
        with undisturbed():
            own, peer = take_long_turns({x: [call] for x, call in calls.items()}, rounds).values()
            table.row(label, own * 1e3, peer * 1e3, table.times(peer / own))
