"""Who sent a request: the holder of a key, or a browser with a session's cookie."""

import asyncio
import secrets
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.types import Scope

from luminal.client.access import CSRF_HEADER
from luminal_gateway.accounts import Caller
from luminal_gateway.services import Services
from luminal_gateway.sessions import Session, is_link
from luminal_infra.errors import AuthenticationError, ForbiddenError

SAFE_METHODS = ("GET", "HEAD")

_LOGIN = ("POST", "/api/sessions")


async def identify(services: Services, scope: Scope, headers: Headers) -> Caller:
    """A session, if that is what it came by, is left in the request's state."""
    scheme, _, secret = headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (secret := secret.strip()):
        if (scope["method"], scope["path"]) == _LOGIN and is_link(secret):
            return await asyncio.to_thread(services.sessions.redeem, secret)
        return await services.caller_with(secret)
    cookies = cookie_parser("; ".join(headers.getlist("Cookie")))
    if not (cookie := cookies.get(cookie_options(services)["key"])):
        raise AuthenticationError("No API key. Send one as `Authorization: Bearer KEY`.")
    session = scope["state"]["session"] = await services.session_with(cookie)
    _check_own_page(session, scope["method"], headers)
    return session.caller


def cookie_options(services: Services) -> dict[str, Any]:
    """With the prefix, a browser lets no neighbouring host set a cookie of this name."""
    secure = services.settings.tls or services.url.startswith("https:")
    name = "__Host-luminal" if secure else "luminal"
    return {"key": name, "secure": secure, "httponly": True, "samesite": "strict"}


def _check_own_page(session: Session, method: str, headers: Headers) -> None:
    """A browser also sends the cookie for pages on other ports and on sibling domains.

    Those cannot read the token even if their origin is allowed: CORS here admits no cookies.
    """
    if headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        raise ForbiddenError(
            "Only the dashboard can use its session. From another page, send an API key.",
            code="csrf",
        )
    token = headers.get(CSRF_HEADER, "").encode()
    if not (method in SAFE_METHODS or secrets.compare_digest(token, session.csrf_token.encode())):
        raise ForbiddenError(
            f"This session's {CSRF_HEADER} is missing or wrong. Load the page again.", code="csrf"
        )
