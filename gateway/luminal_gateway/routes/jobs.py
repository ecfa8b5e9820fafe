"""Asynchronous jobs."""

import asyncio
import re
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from luminal.client.jobs import Job, JobState
from luminal.client.tensors import HEADER_LENGTH
from luminal_gateway.accounts import Caller
from luminal_gateway.bodies import parse_json, read_body
from luminal_gateway.errors import BadFieldError
from luminal_gateway.jobs.book import Submission
from luminal_gateway.metering import fingerprint
from luminal_gateway.services import Services, TheCaller, TheServices
from luminal_infra.errors import NotFoundError

router = APIRouter(prefix="/api/jobs", tags=["Jobs"])

_NAMED_IN_BODY = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/embeddings",
    "/v1/classify",
    "/v1/rerank",
)
_NAMED_IN_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")


class _Gist(BaseModel):
    """What is checked at once. The route itself judges the rest, when the job runs."""

    model: str
    stream: bool | None = None


@router.post("/{route:path}", status_code=202)
async def submit_job(route: str, request: Request, services: TheServices, caller: TheCaller) -> Job:
    """Put `/api/jobs` before an inference route, and send what you would have sent there."""
    body = await read_body(request, services.settings.max_request_bytes)
    job = await asyncio.to_thread(_submit, request, services, caller, f"/{route}", body)
    services.job_runner.wake()
    return job


@router.get("")
def list_jobs(
    services: TheServices,
    caller: TheCaller,
    state: JobState | None = None,
    before: Annotated[str | None, Query(pattern=r"^job_\w+$")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
) -> list[Job]:
    """Newest first."""
    return services.jobs.newest(caller, limit, state, before)


@router.get("/{job_id}")
def get_job(job_id: str, services: TheServices, caller: TheCaller) -> Job:
    return services.jobs.get(caller, job_id)


@router.get("/{job_id}/result")
def get_result(job_id: str, request: Request, services: TheServices, caller: TheCaller) -> Response:
    """The status, headers and body that a direct call would have got; a 409 if there are none."""
    job, reply = services.jobs.result(caller, job_id)
    request.state.request_id = job.request_id or request.state.request_id
    return Response(reply.body, reply.status, reply.headers)


@router.delete("/{job_id}")
def cancel_job(job_id: str, services: TheServices, caller: TheCaller) -> Job:
    """One that has finished stays as it is. Any other is stopped, and costs nothing."""
    return services.jobs.cancel(caller, job_id)


def _submit(request: Request, services: Services, caller: Caller, route: str, body: bytes) -> Job:
    model = services.version(caller, _reference(route, body)).name
    length, key = request.headers.get(HEADER_LENGTH), request.headers.get("Idempotency-Key")
    headers = {} if length is None else {HEADER_LENGTH.lower(): length}
    repeatable = fingerprint(caller, key, route, body) if key else None
    return services.jobs.submit(caller, Submission(route, model, headers, body, repeatable))


def _reference(route: str, body: bytes) -> str:
    if named := _NAMED_IN_PATH.fullmatch(route):
        return "@".join(filter(None, named.groups()))
    if route not in _NAMED_IN_BODY:
        routes = ", ".join(_NAMED_IN_BODY)
        raise NotFoundError(f"A job cannot call {route}; use {routes} or /v2/models/NAME/infer.")
    gist = parse_json(_Gist, body)
    if gist.stream:
        raise BadFieldError("stream", "a job's result comes whole; leave it out")
    return gist.model
