"""Logging a browser in and out."""

import asyncio

from fastapi import APIRouter, Request, Response

from luminal.client.access import Identity, LoginToken
from luminal_gateway.accounts import Caller
from luminal_gateway.credentials import cookie_options
from luminal_gateway.services import Services, TheCaller, TheServices
from luminal_gateway.sessions import Session
from luminal_infra.errors import BadRequestError, ForbiddenError

router = APIRouter(prefix="/api/sessions", tags=["Sessions"])


@router.post("")
def log_in(
    request: Request, response: Response, services: TheServices, caller: TheCaller
) -> Identity:
    """Sets the cookie. As the bearer token, send a key or the token of a link."""
    _require_key(request)
    session = services.sessions.start(caller)
    response.set_cookie(value=session.secret, **cookie_options(services))
    return _identity(services, caller, session)


@router.post("/links")
def create_link(request: Request, services: TheServices, caller: TheCaller) -> LoginToken:
    _require_key(request)
    return services.sessions.link(caller)


@router.get("/current")
def whoami(request: Request, services: TheServices, caller: TheCaller) -> Identity:
    return _identity(services, caller, _session(request))


@router.delete("/current", status_code=204)
async def log_out(request: Request, response: Response, services: TheServices) -> None:
    if (session := _session(request)) is None:
        raise BadRequestError("A key has no session to end. To end a key: `luminal keys revoke`.")
    await asyncio.to_thread(services.sessions.end, session)
    services.session_with.forget()
    response.delete_cookie(**cookie_options(services))


def _session(request: Request) -> Session | None:
    return getattr(request.state, "session", None)


def _require_key(request: Request) -> None:
    if _session(request):  # Or a stolen cookie could renew itself for ever.
        raise ForbiddenError("A session cannot start another. Send an API key.")


def _identity(services: Services, caller: Caller, session: Session | None) -> Identity:
    key = services.accounts.key(caller.key_id)
    if session is None:
        return Identity(key=key)
    return Identity(key=key, csrf_token=session.csrf_token, session_expires_at=session.expires_at)
