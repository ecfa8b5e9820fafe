"""How the recordings were made: `python -m tests.speech.synthesize`, which needs espeak-ng.

No person speaks in them. The English is Piper's voice en_US-ljspeech-medium, which was trained on
the public-domain LJ Speech data set, and the German is espeak-ng's own voice.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from tests.speech import sounds

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SCALES = np.float32([0.5, 1.1, 0.7])
SENTENCE = ["Good morning.", "The next train to the coast leaves at noon."]
STORY = [
    "The old lighthouse stood at the end of a narrow road.",
    "Every evening the keeper climbed the stairs and lit the great lamp.",
    "Sailors who came home at night could see it from far away.",
    "One winter a storm broke the windows, and the light went out.",
    "The people of the village came with blankets, candles and hot soup.",
    "They worked together until the morning to repair the damage.",
    "When the sun came up, three fishing boats were safe in the harbor.",
    "The keeper wrote the names of all his helpers in a small green book.",
    "Many years later, his daughter found the book in a wooden box.",
    "She read it to her children, who asked to hear it again.",
    "Today the lighthouse is a museum, and it is open every day of the week.",
]
GERMAN = "Guten Morgen. Ich heiße Anna und ich wohne in Berlin. Heute ist das Wetter sehr schön."


def piper(lines):
    model, settings = (hf_hub_download("rhasspy/piper-voices", VOICE + x) for x in ("", ".json"))
    settings, voice = json.loads(Path(settings).read_text()), onnxruntime.InferenceSession(model)
    table, rate, parts = settings["phoneme_id_map"], settings["audio"]["sample_rate"], []
    for line in lines:
        clauses = subprocess.check_output(["espeak-ng", "-qv", "en-us", "--ipa", line], text=True)
        phonemes = f"^{', '.join(clauses.strip().splitlines())}{line[-1]}"
        ids = [n for x in phonemes if x in table for n in (*table[x], *table["_"])] + table["$"]
        inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": SCALES}
        parts += voice.run(None, inputs)[0].ravel(), np.zeros(rate // 4)
    sound = np.concatenate(parts)
    return (sound / abs(sound).max() * 2**14).astype(np.int16), rate


def espeak(text, language):
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.check_call(["espeak-ng", "-v", language, "-s", "150", "-w", file.name, text])
        return sounds.samples_of(file.name), sounds.SAMPLE_RATE


if __name__ == "__main__":
    for path, (samples, rate) in {
        sounds.SENTENCE: piper(SENTENCE),
        sounds.STORY: piper(STORY),
        sounds.GERMAN: espeak(GERMAN, "de"),
    }.items():
        content = sounds.encoded(samples, "ogg", "libopus", given_rate=rate, bit_rate=18_000)
        path.write_bytes(content)
