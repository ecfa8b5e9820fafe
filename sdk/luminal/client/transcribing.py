"""Speech to text."""

from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import httpx

from luminal.client.records import Record
from luminal.client.steps import Call, Steps, blocking, once, send
from luminal.errors import InputError

Audio: TypeAlias = str | Path | bytes
"""A file's path, or its content."""


class Segment(Record):
    start: float
    end: float
    """In seconds."""
    text: str


class Transcript(Record):
    text: str
    language: str
    duration: float
    segments: list[Segment]
    request_id: str
    """The id of its receipt."""


def transcribe(
    model: str,
    audio: Audio,
    *,
    language: str | None = None,
    prompt: str | None = None,
    temperature: float | None = None,
    idempotency_key: str | None = None,
) -> Steps[Transcript]:
    """What is said in a recording, and when. Without a `language` such as "en", it is detected."""
    fields = {"model": model, "language": language, "prompt": prompt, "temperature": temperature}
    response = yield from _post(audio, fields, "verbose_json", idempotency_key)
    return Transcript(**response.json(), request_id=response.headers["X-Request-Id"])


def subtitles(
    model: str,
    audio: Audio,
    format: Literal["srt", "vtt"] = "srt",
    *,
    language: str | None = None,
    prompt: str | None = None,
    temperature: float | None = None,
    idempotency_key: str | None = None,
) -> Steps[str]:
    """The transcript as the text of a subtitle file."""
    fields = {"model": model, "language": language, "prompt": prompt, "temperature": temperature}
    return (yield from _post(audio, fields, format, idempotency_key)).text


def _post(
    audio: Audio, fields: dict[str, str | float | None], format: str, idempotency_key: str | None
) -> Steps[httpx.Response]:
    content = audio if isinstance(audio, bytes) else (yield from blocking(partial(_read, audio)))
    given = {name: str(value) for name, value in fields.items() if value is not None}
    path, given["response_format"] = "/v1/audio/transcriptions", format
    form = httpx.Request("POST", path, data=given, files={"file": content})
    headers = {"Content-Type": form.headers["Content-Type"], **once(idempotency_key)}
    return (yield from send(Call("POST", path, {}, headers, form.read())))


def _read(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name an audio file.") from None
