"""OpenAI's route that transcribes speech."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import APIRouter, Request, Response

from luminal.bundle import TranscriptionTask
from luminal_executors.generation import Delta, Sampling
from luminal_executors.generation import Request as Generation
from luminal_gateway.bodies import documented, read_body
from luminal_gateway.meter import Meter
from luminal_gateway.metering import metered
from luminal_gateway.services import caller_of, services_of
from luminal_gateway.speech.forms import FORM, TranscriptionRequest, parse_form
from luminal_gateway.speech.recordings import Recording
from luminal_gateway.speech.replies import reply
from luminal_gateway.speech.spelling import spelling_of
from luminal_gateway.speech.transcriber import Transcriber, Wishes
from luminal_gateway.text_requests import wrong_route

T = TypeVar("T")

router = APIRouter(prefix="/v1", tags=["OpenAI"])

# Apart from the default threads, where an hour of sound would keep other requests waiting.
_decoders = ThreadPoolExecutor(4, "sound")


@router.post("/audio/transcriptions", openapi_extra=documented(TranscriptionRequest, FORM))
async def transcriptions(request: Request) -> Response:
    services, caller = await services_of(request), await caller_of(request)
    body = await read_body(request, services.settings.max_request_bytes)
    wanted = await _aside(lambda: parse_form(request.headers.get("Content-Type", ""), body))
    model = await services.model(caller, wanted.model, request)
    async with metered(request, model, wanted.canonical()) as meter:
        return await _transcribe(wanted, meter)


async def _transcribe(wanted: TranscriptionRequest, meter: Meter) -> Response:
    bundle, context = meter.model.graph.bundle, meter.model.version.context
    if not isinstance(task := bundle.task, TranscriptionTask) or context is None:
        raise wrong_route(meter.model, "transcribe speech")
    most_seconds = meter.services.settings.max_audio_seconds
    recording = await _aside(lambda: Recording(wanted.file, most_seconds))
    spelling = await _aside(lambda: spelling_of(bundle))
    prompt = wanted.prompt.strip()
    wishes = Wishes(
        wanted.language,
        await _aside(lambda: spelling.ids(f" {prompt}")) if prompt else (),
        # A repeat is free, so it must be the same transcript and not a new sample.
        Sampling(temperature=wanted.temperature, seed=int(meter.request_id[-15:], 16)),
        timed=wanted.response_format not in ("json", "text"),
        scored=wanted.response_format == "verbose_json",
    )
    heard = Transcriber(task, context, recording.samples, wishes)
    while not heard.done:
        window = await _aside(lambda: recording.read(heard.place, task.window_samples))
        heard.take(await _generate(meter, heard.request(window)))
    return await _aside(lambda: reply(wanted, heard, spelling, recording.seconds))


async def _generate(meter: Meter, request: Generation) -> Delta:
    merged: dict[tuple[int, int], Delta] = {}

    async def collect(deltas: list[Delta]) -> None:
        for delta in deltas:
            delta.merge_into(merged)

    await meter.generate([request], collect, live=False)
    return merged[0, 0]


async def _aside(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_decoders, work)
