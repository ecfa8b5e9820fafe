"""Who is calling, and who changed what."""

from datetime import datetime
from typing import Any

from pydantic import Field

from luminal.client.records import Key, Record, Role
from luminal.client.steps import Call, Steps, fetch, parse, send

CSRF_HEADER = "X-CSRF-Token"


class Identity(Record):
    key: Key
    csrf_token: str | None = Field(
        default=None, description=f"With a cookie, send it as {CSRF_HEADER} on all but GET."
    )
    session_expires_at: datetime | None = None


class LoginToken(Record):
    token: str = Field(description="It starts one session, at /dashboard#login=TOKEN.")
    expires_at: datetime


class DashboardLink(Record):
    url: str
    expires_at: datetime


class Actor(Record):
    key_id: str
    key_name: str | None
    role: Role


class AuditEntry(Record):
    """One attempt to change something."""

    id: str = Field(description="The request's X-Request-Id.")
    created_at: datetime
    actor: Actor
    action: str = Field(description="Such as create_key, deploy or set_price.")
    method: str
    path: str
    details: dict[str, Any] = Field(description="The fields of its query and its body.")
    status: int | None = Field(description="Null while it runs, or if its gateway ended meanwhile.")
    org: str | None = Field(description="Whose things it changed, if it succeeded.")
    subject: str | None = Field(description="The id or the name in its answer.")


def whoami() -> Steps[Identity]:
    return fetch(Identity, "GET", "/api/sessions/current")


def dashboard_link() -> Steps[DashboardLink]:
    """A link that logs one browser in with this key, within a few minutes."""
    response = yield from send(Call("POST", path := "/api/sessions/links"))
    made = parse(LoginToken, response)
    # A browser sends no fragment anywhere, so the token reaches no log and no Referer.
    url = f"{str(response.url).removesuffix(path)}/dashboard#login={made.token}"
    return DashboardLink(url=url, expires_at=made.expires_at)


def audit_log(
    *,
    key_id: str | None = None,
    action: str | None = None,
    before: str | None = None,
    limit: int = 50,
    org: str | None = None,
) -> Steps[list[AuditEntry]]:
    """Who changed what, newest first. For the next page, pass the last one's id as `before`."""
    query = {"key_id": key_id, "action": action, "before": before, "limit": limit, "org": org}
    return fetch(list[AuditEntry], "GET", "/api/audit", None, **query)
