"""A transcript in each of OpenAI's formats."""

import html
import math
import zlib
from typing import Any

import orjson
from fastapi import Response

from luminal.bundle import SAMPLE_RATE
from luminal_gateway.speech.forms import TranscriptionRequest
from luminal_gateway.speech.languages import NAMES
from luminal_gateway.speech.spelling import Spelling
from luminal_gateway.speech.transcriber import Segment, Transcriber


def reply(
    wanted: TranscriptionRequest, heard: Transcriber, spelling: Spelling, seconds: float
) -> Response:
    text = spelling.text(token for segment in heard.segments for token in segment.ids).strip()
    said = [(segment, spelling.text(segment.ids)) for segment in heard.segments]
    usage = {"type": "duration", "seconds": math.ceil(round(seconds, 3))}
    fields: dict[str, Any] = {"text": text, "usage": usage}
    match wanted.response_format:
        case "text":
            return Response(f"{text}\n", media_type="text/plain")
        case "srt":
            cues = (f"{n}\n{_cue(*each, ',')}" for n, each in enumerate(_spoken(said), 1))
            return Response("".join(cues), media_type="text/plain")
        case "vtt":
            cues = (_cue(at, html.escape(words, quote=False), ".") for at, words in _spoken(said))
            return Response("".join(("WEBVTT\n\n", *cues)), media_type="text/vtt")
        case "verbose_json":
            fields |= {
                "task": "transcribe",
                "language": NAMES.get(heard.language or "", heard.language),
                "duration": round(seconds, 3),
                "segments": [
                    _described(number, *each, wanted.temperature)
                    for number, each in enumerate(said)
                ],
            }
    return Response(orjson.dumps(fields), media_type="application/json")


def _described(number: int, segment: Segment, text: str, temperature: float) -> dict[str, Any]:
    return {
        "id": number,
        "seek": segment.window.start * 100 // SAMPLE_RATE,
        "start": segment.start / SAMPLE_RATE,
        "end": segment.end / SAMPLE_RATE,
        "text": text,
        "tokens": segment.ids,
        "temperature": temperature,
        "avg_logprob": segment.window.mean_logprob,
        "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
        "no_speech_prob": segment.window.silence,
    }


def _spoken(said: list[tuple[Segment, str]]) -> list[tuple[Segment, str]]:
    """Each on one line, since an empty line would end its cue."""
    return [(segment, " ".join(text.split())) for segment, text in said if text.strip()]


def _cue(segment: Segment, text: str, point: str) -> str:
    def clock(samples: int) -> str:
        seconds, ms = divmod(samples * 1000 // SAMPLE_RATE, 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{ms:03}"

    return f"{clock(segment.start)} --> {clock(segment.end)}\n{text}\n\n"
