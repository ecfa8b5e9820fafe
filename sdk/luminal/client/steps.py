"""What an operation asks its driver to do.

An operation is a generator that yields steps and is sent their results. It does no I/O itself,
so the blocking client and the asynchronous one run the same code.
"""

import json
import random
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from luminal.client.records import Order
from luminal.errors import InputError, LuminalError

T = TypeVar("T")
OrderT = TypeVar("OrderT", bound=Order)

_LONGEST_WAIT = 60  # Seconds. Beyond it the caller had better decide.


class ApiError(LuminalError):
    """The platform refused a request, or failed it."""

    def __init__(
        self,
        message: str,
        status: int,
        code: str | None = None,
        request_id: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.request_id = status, code, request_id
        self.retry_after = retry_after


class UnreachableError(LuminalError):
    """No answer came from the platform."""


@dataclass(frozen=True)
class Call:
    """An HTTP request. The result is its response, or the `UnreachableError` that came instead."""

    method: str
    path: str
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None
    each_line: Callable[[str], None] | None = None
    """Takes the body of a successful response as it arrives."""


Step: TypeAlias = Call | Callable[[], Any]
"""A function is work that blocks: sleeping, reading a file, exporting a model."""

Steps: TypeAlias = Generator[Step, Any, T]


def blocking(work: Callable[[], T]) -> Steps[T]:
    result: T = yield work
    return result


def send(call: Call) -> Steps[httpx.Response]:
    response: httpx.Response | UnreachableError = yield call
    if isinstance(response, UnreachableError):
        raise response
    if not response.is_success:
        raise _refusal(response)
    return response


def patiently(steps: Steps[T], retries: int) -> Steps[T]:
    """Send again, when the platform says, a call that got a 429. Such a call has had no effect."""
    result = None
    with closing(steps):
        while True:
            try:
                step = steps.send(result)
            except StopIteration as end:
                value: T = end.value
                return value
            result = yield step
            for _ in range(retries):
                refused = isinstance(result, httpx.Response) and result.status_code == 429
                if not refused or (wait := _retry_after(result)) is None or wait > _LONGEST_WAIT:
                    break
                # Those who were refused together should not all come back together.
                yield partial(time.sleep, wait * random.uniform(1, 1.25))
                result = yield step


def fetch(
    kind: type[T], method: str, path: str, body: BaseModel | None = None, **params: Any
) -> Steps[T]:
    """Call the control plane and read its answer as `kind`."""
    given = {name: value for name, value in params.items() if value is not None}
    content = body.model_dump_json(exclude_none=True).encode() if body else None
    headers = {"Content-Type": "application/json"} if body else {}
    return parse(kind, (yield from send(Call(method, path, given, headers, content))))


def order(kind: type[OrderT], /, **fields: Any) -> OrderT:
    try:
        return kind(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field, why = fault["loc"][0], fault["msg"]
        if field == "rate":
            why = "write 10/s, 600/min or 50/h"
        raise InputError(f"Bad {field} {fault['input']!r}: {why}.") from None


def segment(text: str) -> str:
    """`text` as exactly one segment of a URL's path."""
    if text in ("", ".", "..") or "/" in text:  # A server decodes %2F before it finds the route.
        raise InputError(f"{text!r} is not a name or an id.")
    return quote(text, safe="@")


def json_call(path: str, fields: Mapping[str, object], idempotency_key: str | None) -> Call:
    headers = {"Content-Type": "application/json", **once(idempotency_key)}
    return Call("POST", path, headers=headers, content=json.dumps(fields).encode())


def once(idempotency_key: str | None) -> dict[str, str]:
    return {} if idempotency_key is None else {"Idempotency-Key": quote(idempotency_key)}


def parse(kind: type[T], response: httpx.Response) -> T:
    try:
        result: T = _adapter(kind).validate_json(response.content)  # type: ignore[arg-type]
    except ValidationError:
        raise ApiError(
            f"{response.url} did not answer as a Luminal platform does; check the URL.",
            response.status_code,
        ) from None
    return result


@cache
def _adapter(kind: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _refusal(response: httpx.Response) -> ApiError:
    try:
        error = response.json()["error"]
        message, code = (
            (error, None) if isinstance(error, str) else (error["message"], error["code"])
        )
    except (ValueError, KeyError, TypeError):
        message, code = f"{response.url} answered {response.status_code}; check the URL.", None
    request_id = response.headers.get("X-Request-Id")
    return ApiError(message, response.status_code, code, request_id, _retry_after(response))


def _retry_after(response: httpx.Response) -> int | None:
    text: str = response.headers.get("Retry-After", "")
    return int(text) if text.isdecimal() else None
