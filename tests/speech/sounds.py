"""Spoken recordings, and the same sound in other containers."""

import io
from pathlib import Path

import av
import numpy as np

from luminal.bundle import SAMPLE_RATE

FOLDER = Path(__file__).parent / "recordings"
SENTENCE = Path(__file__).parents[2] / "examples" / "speech.ogg"
STORY, GERMAN = FOLDER / "story.ogg", FOLDER / "german.ogg"
PLAIN_PROMPT = "welcome aboard this is your driver speaking we hope you enjoy the trip"
KINDS = [
    ("wav", "pcm_s16le", 44_100),
    ("wav", "pcm_f32le", 96_000),
    ("wav", "pcm_mulaw", 8000),
    ("flac", "flac", 22_050),
    ("mp3", "libmp3lame", 44_100),
    ("ipod", "aac", 44_100),
    ("mp4", "aac", 48_000),
    ("ogg", "libopus", 48_000),
    ("webm", "libopus", 48_000),
]
"""A container, a codec and a rate."""


def samples_of(file):
    """Mono int16 at 16 kHz, without the product's own decoder."""
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with av.open(str(file)) as source:
        frames = [x for frame in (*source.decode(audio=0), None) for x in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def encoded(samples, container="wav", codec="pcm_s16le", rate=SAMPLE_RATE, layout="mono", **more):
    """`samples` are int16: mono, or a row for each channel. They are resampled to `rate`."""
    channels = np.ascontiguousarray(np.atleast_2d(samples))
    given = av.AudioLayout(layout if len(channels) > 1 else "mono")
    frame = av.AudioFrame.from_ndarray(channels, "s16p", given)
    frame.sample_rate, frame.pts = more.pop("given_rate", SAMPLE_RATE), 0
    with av.open(file := io.BytesIO(), "w", container) as target:
        track = target.add_stream(codec, rate, layout=layout, **more)
        target.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()
