"""The path of every request for generated text."""

import logging
import time
from collections.abc import Sequence

import orjson
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from luminal.bundle import ChatTask
from luminal_executors.generation import Delta
from luminal_gateway.bodies import in_thread_if, parse_json, read_body
from luminal_gateway.chat.shapes import GenerationRequest, Reply, Writer
from luminal_gateway.errors import BadFieldError, explain
from luminal_gateway.meter import Meter
from luminal_gateway.metering import metered
from luminal_gateway.prompts.pool import language_of
from luminal_gateway.services import caller_of, services_of
from luminal_gateway.text_requests import wrong_route
from luminal_scheduler.scheduler import Model

_LARGE_BODY_BYTES = 16 * 1024
_MANY_SCORES = 64
_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx would keep the events until it has a bufferful.
)
_log = logging.getLogger(__name__)


async def answer(request: Request, kind: type[GenerationRequest]) -> Response:
    services, caller = await services_of(request), await caller_of(request)
    body = await read_body(request, services.settings.max_request_bytes)
    wanted = await in_thread_if(len(body) > _LARGE_BODY_BYTES, parse_json, kind, body)
    model = await services.model(caller, wanted.model, request)
    if wanted.stream:
        return _EventStream(request, wanted, model, body)
    merged: dict[tuple[int, int], Delta] = {}

    async def collect(deltas: list[Delta]) -> None:
        for delta in deltas:
            delta.merge_into(merged)

    async with metered(request, model, body) as meter:
        reply = await _prepare(request, wanted, meter, body)
        writer = wanted.writer(reply)
        spent = await meter.generate(reply.requests, collect, live=False)
        deltas = [merged[key] for key in sorted(merged)]
        whole = await in_thread_if(
            _heavy(deltas), lambda: orjson.dumps(writer.whole(deltas, spent))
        )
    return Response(whole, media_type="application/json")


class _EventStream(Response):
    """Its headers wait for the first token, so that a refusal still has a status of its own.

    Starlette's stream would run in a task of its own, and could not do that.
    """

    def __init__(
        self, request: Request, wanted: GenerationRequest, model: Model, body: bytes
    ) -> None:
        super().__init__()
        self._request, self._wanted, self._model, self._body = request, wanted, model, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started, unfinished, unsent = self._request, False, 0, b""

        async def write(events: bytes, more: bool) -> None:
            nonlocal started
            if not started:
                started = True
                request.state.request_id, request.state.server_timing = meter.request_id, None
                await send(
                    {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
                )
            await send({"type": "http.response.body", "body": events, "more_body": more})

        async def relay(deltas: list[Delta]) -> None:
            nonlocal unfinished, unsent
            unfinished -= sum(delta.finish is not None for delta in deltas)
            events = await in_thread_if(_heavy(deltas), _events, writer, deltas)
            if not unfinished:
                unsent = events  # A reply's end waits for its receipt.
            elif events:
                await write(events, more=True)

        try:
            async with metered(request, self._model, self._body) as meter:
                reply = await _prepare(request, self._wanted, meter, self._body)
                writer, unfinished = self._wanted.writer(reply), sum(r.n for r in reply.requests)
                spent = await meter.generate(reply.requests, relay, live=True)
                unsent += writer.last_events(spent)
        except Exception as error:
            if not started:
                raise
            if explain(error)[0] == 500:
                _log.exception("Request %s failed", request.state.request_id)
            unsent = writer.failure(error)
        await write(unsent, more=False)


async def _prepare(request: Request, wanted: GenerationRequest, meter: Meter, body: bytes) -> Reply:
    services = await services_of(request)
    version, bundle = meter.model.version, meter.model.graph.bundle
    task, context = bundle.task, version.context
    if not isinstance(task, ChatTask) or context is None:
        raise wrong_route(meter.model, "generate text")
    job = await in_thread_if(len(body) > _LARGE_BODY_BYTES, wanted.job)
    prompts = await services.prompters.prepare(
        version.org_id, version.graph.id, lambda: language_of(bundle), job, context
    )
    if wanted.ignore_eos and prompts[0].grammar:
        raise BadFieldError("ignore_eos", "a schema or a tool call has an end; leave one out")
    reply_id = meter.request_id.removeprefix("req_")
    # A repeat is free, so it must be the same reply and not a new sample.
    seed = int(reply_id[-15:], 16) if meter.request_id != request.state.request_id else None
    requests = [wanted.sized(wanted.request(p, task.end_tokens, seed), context) for p in prompts]
    return Reply(reply_id, int(time.time()), prompts, requests, meter.model.runnable.artifact)


def _events(writer: Writer, deltas: Sequence[Delta]) -> bytes:
    return b"".join(map(writer.events, deltas))


def _heavy(deltas: Sequence[Delta]) -> bool:
    return sum(len(delta.scores) + len(delta.prompt_scores) for delta in deltas) > _MANY_SCORES
