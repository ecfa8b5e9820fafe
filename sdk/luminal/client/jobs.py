"""Requests that are answered later: submit one, wait for it, fetch its result."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike
from pydantic import Field

from luminal.client import inference, tensors
from luminal.client.records import Record
from luminal.client.steps import Call, Steps, fetch, json_call, parse, segment, send
from luminal.errors import InputError

JobState: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 2.0


class Job(Record):
    id: str
    state: JobState
    route: str
    model: str
    error: str | None = Field(description="Why it failed, was cancelled, or last had to wait.")
    request_id: str | None = Field(description="The id of its receipt, once it has one.")
    created_at: datetime
    finished_at: datetime | None
    expires_at: datetime = Field(description="When it fails if it waits, or else is forgotten.")

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


def submit(
    route: str, body: Mapping[str, Any], *, idempotency_key: str | None = None
) -> Steps[Job]:
    """Queue what you would post to an inference route, such as `/v1/embeddings`."""
    path = "/".join(map(segment, route.removeprefix("/").split("/")))
    try:
        call = json_call(f"/{path}", body, idempotency_key)
    except TypeError as error:
        raise InputError(f"The body is not JSON: {error}. For arrays, use submit_infer.") from None
    return _submit(call)


def submit_infer(
    model: str, inputs: Mapping[str, ArrayLike], *, idempotency_key: str | None = None
) -> Steps[Job]:
    """Queue what `infer` would run."""
    return (yield from _submit((yield from inference.infer_call(model, inputs, idempotency_key))))


def job(job_id: str) -> Steps[Job]:
    return fetch(Job, "GET", _path(job_id))


def jobs(
    *, state: JobState | None = None, before: str | None = None, limit: int = 20
) -> Steps[list[Job]]:
    """Newest first. For the next page, pass the last one's id as `before`."""
    return fetch(list[Job], "GET", "/api/jobs", state=state, before=before, limit=limit)


def cancel_job(job_id: str) -> Steps[Job]:
    """One that has finished stays as it is. Any other is stopped, and costs nothing."""
    return fetch(Job, "DELETE", _path(job_id))


def job_result(job_id: str, *, timeout: float | None = None) -> Steps[Any]:
    """Wait for what a direct call would have returned or raised: arrays by name, or else JSON."""
    started, pause = time.monotonic(), _FIRST_POLL_SECONDS
    while not (yield from job(job_id)).finished:
        if timeout is not None and time.monotonic() - started >= timeout:
            break  # The platform then says that there is no result yet.
        yield partial(time.sleep, pause)
        pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
    response = yield from send(Call("GET", f"{_path(job_id)}/result"))
    if tensors.HEADER_LENGTH in response.headers:
        return inference.outputs_of(response)
    return json.loads(response.content)


def _submit(call: Call) -> Steps[Job]:
    return parse(Job, (yield from send(replace(call, path=f"/api/jobs{call.path}"))))


def _path(job_id: str) -> str:
    return f"/api/jobs/{segment(job_id)}"
