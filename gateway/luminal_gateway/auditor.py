"""Puts each request that may change something into the audit log. No route takes part in it."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fastapi.routing import RouteContext, iter_route_contexts
from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from luminal_billing.receipts import storable
from luminal_gateway.accounts import Caller
from luminal_gateway.chores import surviving
from luminal_gateway.credentials import SAFE_METHODS
from luminal_gateway.errors import explain
from luminal_gateway.services import Services

# A route is audited unless it is here, so none can be left out by forgetting it.
_EXEMPT = re.compile(
    r"""
    # Calls to models, which have receipts.
      POST\ /v1/(chat/completions|completions|responses|embeddings|classify|rerank)
    | POST\ /v1/audio/transcriptions
    | POST\ /v2/models/.+/infer
    | POST\ /api/jobs/.+
    # Questions.
    | POST\ (/v2/repository/index|/api/fit)
    # The parts of an upload, whose last step is audited.
    | POST\ /api/uploads | PUT\ /api/uploads/pieces/.+
    """,
    re.VERBOSE,
)
_OUR_SECRETS = r"lm_(session_|link_)?[0-9a-f]{16,}"
_LONGEST_TEXT, _LONGEST_LIST = 300, 10


class Auditor:
    def __init__(self, app: ASGIApp, services: Services, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._log = services.audit_log
        self._routes = list(iter_route_contexts(routes))
        chosen = services.settings.operator_key
        self._secrets = re.compile(_OUR_SECRETS + (f"|{re.escape(chosen)}" if chosen else ""))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (route := self._audited_route(scope)) is None:
            await self._app(scope, receive, send)
            return
        request, body, reply = Request(scope, receive), b"", []
        if route.body_field:  # Any other body is a file, or is ignored.
            body = await request.body()
            receive = _replaying(body, receive)

        async def hold(message: Message) -> None:
            reply.append(message)

        details = await asyncio.to_thread(self._begin, request, route, body)
        try:
            await self._app(scope, receive, hold)
        except Exception as error:
            await self._finish(request, explain(error)[0])
            raise
        status = reply[0]["status"]
        changed = _changed(request.state.caller, route, details, reply) if status < 300 else ()
        await self._finish(request, status, *changed)
        for message in reply:
            await send(message)

    def _audited_route(self, scope: Scope) -> RouteContext | None:
        method = scope["method"]
        if method in SAFE_METHODS or _EXEMPT.fullmatch(f"{method} {scope['path']}"):
            return None
        return next((r for r in self._routes if r.matches(scope)[0] is Match.FULL), None)

    def _begin(self, request: Request, route: RouteContext, body: bytes) -> dict[str, Any]:
        details: dict[str, Any] = self._fit_to_keep(_declared(request, route, body))
        self._log.begin(
            request.state.request_id,
            request.state.caller,
            action=str(route.name),
            method=request.method,
            path=self._fit_to_keep(request.scope["path"]),
            details=details,
        )
        return details

    async def _finish(self, request: Request, status: int, *changed: str | None) -> None:
        with surviving("Cannot audit how a request ended"):  # Its caller must still learn that.
            await asyncio.to_thread(self._log.finish, request.state.request_id, status, *changed)

    def _fit_to_keep(self, value: Any) -> Any:
        """Short, and without the secret that someone pasted in place of a key's id."""
        match value:
            case str():
                return storable(self._secrets.sub("[secret]", value)[:_LONGEST_TEXT])
            case list() if len(value) > _LONGEST_LIST:
                return f"{len(value)} items"
            case list():
                return list(map(self._fit_to_keep, value))
            case dict():
                return {name: self._fit_to_keep(item) for name, item in value.items()}
        return value


def _declared(request: Request, route: RouteContext, body: bytes) -> dict[str, Any]:
    """Only what the route itself accepts, and as its types show it: a SecretStr is stars."""
    names = {parameter.alias for parameter in route.dependant.query_params}
    fields = {name: text for name, text in request.query_params.items() if name in names}
    if body:
        kind = TypeAdapter[Any](route.body_field.field_info.annotation)
        with suppress(ValueError, RecursionError):  # The route will refuse it, and say why.
            order = kind.validate_python(json.loads(body))
            fields |= kind.dump_python(order, mode="json", exclude_unset=True) or {}
    return fields


def _changed(
    caller: Caller, route: RouteContext, details: dict[str, Any], reply: list[Message]
) -> tuple[str, str | None]:
    """The organisation that a success concerns, and the thing, as its answer names them."""
    answer: Any = None
    with suppress(ValueError):
        answer = json.loads(b"".join(message.get("body", b"") for message in reply))
    answer = answer if isinstance(answer, dict) else {}
    org = answer.get("name" if route.name == "create_org" else "org") or details.get("org")
    subject = answer.get("id") or answer.get("name")
    if subject and "version" in answer:
        subject = f"{subject}@{answer['version']}"
    return org if org and caller.has("operator") else caller.org, subject and str(subject)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
