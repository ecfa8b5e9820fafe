"""Whether a file that says it transcribes has an encoder and a decoder that fit each other."""

import re
from dataclasses import astuple, fields

from luminal.bundle import ENCODER, SAMPLE_RATE, Bundle, Markers, TranscriptionTask
from luminal.errors import FormatError
from luminal.ir.dtypes import DType
from luminal.lmg.chat import check_step
from luminal.lmg.schema import Record, check_limit

_WINDOW_SAMPLES = range(SAMPLE_RATE, 60 * SAMPLE_RATE + 1)
_MOST_SUPPRESSED = _MOST_LANGUAGES = 4096


def decode_transcription(record: Record) -> TranscriptionTask:
    listed, languages = Record(record.raw("markers")), record.named("languages")
    markers = Markers(*(listed.take(field.name, int) for field in fields(Markers)))
    listed.finish()
    return TranscriptionTask(
        record.take("vocabulary", int),
        record.take("context", int),
        record.take("window_samples", int),
        markers,
        {code: Record({code: token}).take(code, int) for code, token in languages.items()},
        tuple(record.integers("suppressed")),
        tuple(record.integers("suppressed_first")),
        record.take("latest_start", int),
    )


def check_transcription(task: TranscriptionTask, bundle: Bundle) -> None:
    check_step(bundle.main, task)
    _check_encoder(task, bundle)
    _check_tokens(task)


def _check_encoder(task: TranscriptionTask, bundle: Bundle) -> None:
    step, encoder = bundle.main, bundle.graphs.get(ENCODER)
    if encoder is None or encoder.states or not (step.paging and step.paging.source_tokens):
        raise FormatError(f"it needs a graph {ENCODER!r} with no state, and a step with a source")
    if task.window_samples not in _WINDOW_SAMPLES:
        raise FormatError(f"a window of {task.window_samples} samples is not 1 to 60 s long")
    source = step.paging.source_tokens, step.inputs["source"].shape[1]
    for ports, name, shape in (
        (encoder.inputs, "samples", (task.window_samples,)),
        (encoder.outputs, "source", source),
    ):
        if {k: (x.shape, x.dtype) for k, x in ports.items()} != {name: (shape, DType.FLOAT32)}:
            raise FormatError(f"the encoder must have {name!r} alone: float32 {list(shape)}")


def _check_tokens(task: TranscriptionTask) -> None:
    suppressed = (*task.suppressed, *task.suppressed_first)
    check_limit(len(suppressed), _MOST_SUPPRESSED, "suppressed tokens")
    check_limit(len(task.languages), _MOST_LANGUAGES, "languages")
    markers, first_time = astuple(task.markers), task.markers.untimed + 1
    for token in (*markers, first_time, *task.languages.values(), *suppressed):
        if not 0 <= token < task.vocabulary:
            raise FormatError(f"the token {token} is outside a vocabulary of {task.vocabulary}")
    if (min(markers), max(markers)) != (task.markers.end, task.markers.untimed):
        raise FormatError("of the markers, 'end' must be the lowest and 'untimed' the highest")
    if not 0 <= task.latest_start <= task.vocabulary:
        raise FormatError(f"speech cannot start by the timestamp {task.latest_start}")
    for code in task.languages:
        if not re.fullmatch(r"[a-z]{2,8}", code):
            raise FormatError(f"{code!r:.80} is not the code of a language, as 'en' is")
