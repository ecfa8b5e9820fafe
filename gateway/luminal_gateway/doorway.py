"""What every request passes through: an id, authentication, limits, a last resort."""

import logging
import secrets
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from luminal_gateway.connections import STRIDE_BYTES
from luminal_gateway.credentials import SAFE_METHODS, identify
from luminal_gateway.errors import as_http, error_response
from luminal_gateway.intake import Intake
from luminal_gateway.jobs.runner import Attempt
from luminal_gateway.rates import Buckets
from luminal_gateway.services import Services
from luminal_infra import metrics
from luminal_infra.errors import BadRequestError, ServiceError

# A route that is not listed here needs a key, so none can be left open by forgetting a check.
_PUBLIC = frozenset({"/health", "/ready", "/openapi.json", "/v2/health/live", "/v2/health/ready"})
_RATED = ("/v1/", "/v2/models/", "/api/jobs/")
_NO_TIMING = b"queue;dur=0, load;dur=0, exec;dur=0"
# Caches know that an answer to a key is private, but not that an answer to a cookie is.
_FOR_BROWSERS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))
_log = logging.getLogger(__name__)


def new_request_id() -> str:
    """Time comes first, so that the ledger's index grows at its end."""
    return f"req_{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


class Doorway:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services
        self._buckets = Buckets()
        self._intake = Intake(services.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, state = scope["path"], scope.setdefault("state", {})
        state["request_id"] = new_request_id()
        attempt: Attempt | None = state.get("attempt")
        started = False

        async def stamp(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, own = True, message["headers"]
                message["headers"] = [*own, *(each for each in _stamps(scope) if each not in own)]
                route = getattr(scope.get("route"), "path", "")
                metrics.http_responses.labels(route, message["status"]).inc()
            long = len(message.get("body", b"")) > STRIDE_BYTES
            await (_send_in_strides(send, message) if long else send(message))

        try:
            if attempt:  # A job was let in when it was submitted.
                state["caller"] = attempt.caller
            if attempt or _is_public(scope["method"], path):
                await self._app(scope, receive, stamp)
            else:
                await self._admit(scope, receive, stamp)
        except ClientDisconnect:
            pass
        except Exception as error:
            if attempt:
                attempt.error = error
            response = error_response(error, path)
            if response.status_code == 500:
                _log.exception("Request %s failed", state["request_id"])
            if started:
                raise
            await response(scope, receive, stamp)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"], Headers(scope=scope)
        caller = scope["state"]["caller"] = await identify(self._services, scope, headers)
        if "\0" in path or b"%00" in scope["query_string"]:  # PostgreSQL would fail at it.
            raise BadRequestError("The address holds a NUL character, %00. Leave it out.")
        rate = caller.rate or self._services.default_rate
        if rate and scope["method"] == "POST" and path.startswith(_RATED):
            self._buckets.take(caller.key_id, rate, self._services.membership.count)
        declared = int(headers.get("Content-Length", 0))
        with self._intake.limited(receive, scope, declared, caller.org_id) as limited:
            await self._app(scope, self._confirming(limited, scope, headers), send)

    def _confirming(self, receive: Receive, scope: Scope, headers: Headers) -> Receive:
        """Check the key again as the body ends. Holding that back must not outlast a revocation."""

        async def confirming() -> Message:
            message = await receive()
            if message["type"] == "http.request" and not message.get("more_body"):
                try:
                    await identify(self._services, scope, headers)
                except ServiceError as error:
                    raise as_http(error) from error
            return message

        return confirming


def _is_public(method: str, path: str) -> bool:
    """The dashboard's files hold no data. Nothing that changes anything is public."""
    return method in SAFE_METHODS and (path in _PUBLIC or f"{path}/".startswith("/dashboard/"))


def _stamps(scope: Scope) -> list[tuple[bytes, bytes]]:
    state = scope["state"]
    stamps = [(b"x-request-id", state["request_id"].encode())]
    inference = scope["method"] == "POST" and scope["path"].startswith(("/v1/", "/v2/"))
    if inference and (timing := state.get("server_timing", _NO_TIMING)):
        stamps.append((b"server-timing", timing))
    if "session" in state:
        stamps += _FOR_BROWSERS
    return stamps


async def _send_in_strides(send: Send, message: Message) -> None:
    """Each waits for the last to be read, which shows whether a client still reads."""
    body = message["body"]
    for start in range(0, len(body), STRIDE_BYTES):
        end = start + STRIDE_BYTES
        more = end < len(body) or message.get("more_body", False)
        await send({"type": message["type"], "body": body[start:end], "more_body": more})
