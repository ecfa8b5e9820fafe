"""How a failure looks over HTTP."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from luminal.client.invoices import MONTH_PATTERN
from luminal.errors import LuminalError
from luminal_infra import errors

_STATUSES: dict[type[Exception], int] = {
    errors.AuthenticationError: 401,
    errors.CapReachedError: 402,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.OverloadedError: 429,
    errors.AbandonedError: 499,  # Only the metrics and the audit log ever see these.
    ClientDisconnect: 499,
    errors.UnavailableError: 503,
    LuminalError: 400,
}
_CODES = {
    400: "invalid_request",
    401: "invalid_api_key",
    403: "permission_denied",
    404: "not_found",
    405: "method_not_allowed",
    408: "request_timeout",
    409: "conflict",
    413: "request_too_large",
    429: "rate_limit_exceeded",
    431: "request_too_large",
    500: "internal_error",
    503: "unavailable",
}
_TYPES = {402: "insufficient_quota", 500: "server_error", 503: "server_error"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": "1"},
}


class BadFieldError(errors.BadRequestError):
    """One field of a request is at fault."""

    def __init__(self, param: str, fault: str) -> None:
        super().__init__(f"Bad request. {param or 'the body'}: {fault}.")
        self.param = param or None


def explain(error: Exception) -> tuple[int, str]:
    """The status, and what the caller may be told."""
    if isinstance(error := errors.named(error), HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        return 400, str(invalid_fields(error.errors()))
    for kind in type(error).__mro__:
        if kind in _STATUSES:
            return _STATUSES[kind], str(error)
    return 500, "An internal error; nothing was charged. Give the operator this X-Request-Id."


def as_http(error: Exception) -> HTTPException:
    """The one kind that FastAPI lets through while it reads a body."""
    status, message = explain(error)
    return HTTPException(status, message, _headers(error, status))


def described(error: Exception) -> dict[str, Any]:
    """In OpenAI's shape."""
    status, message = explain(error := errors.named(error))
    return {
        "message": message,
        "type": _TYPES.get(status, "invalid_request_error"),
        "param": error.param if isinstance(error, BadFieldError) else None,
        "code": (isinstance(error, errors.ServiceError) and error.code) or _CODES.get(status),
    }


def error_response(error: Exception, path: str) -> Response:
    """OpenAI's shape, except under /v2, whose clients can only read a plain string."""
    status, detail = explain(error)[0], described(error)
    if isinstance(error, HTTPException) and status in (404, 405):
        detail["message"] += f": {path}. See /openapi.json for the routes."
    body = json.dumps({"error": detail["message"] if path.startswith("/v2") else detail})
    return Response(body, status, _headers(error, status), "application/json")


def _headers(error: Exception, status: int) -> Mapping[str, str] | None:
    if isinstance(error, errors.OverloadedError):
        return {"Retry-After": str(math.ceil(error.retry_after))}
    return error.headers if isinstance(error, HTTPException) else _HEADERS.get(status)


def invalid_fields(faults: Sequence[Any]) -> BadFieldError:
    """Pydantic's complaints as a sentence."""

    def place(fault: Any) -> str:
        return ".".join(map(str, fault["loc"]))[:100]

    def wording(fault: Any) -> str:
        if fault.get("ctx", {}).get("pattern") == MONTH_PATTERN:
            return "should be a month, such as 2030-03"
        ours = {
            "extra_forbidden": "not supported, leave it out",
            "model_type": "should be a JSON object",
        }
        return ours.get(fault["type"], fault["msg"].removeprefix("Value error, "))

    first, *others = faults[:5]
    rest = "".join(f"; {place(fault)}: {wording(fault)}" for fault in others)
    return BadFieldError(place(first), wording(first) + rest)
