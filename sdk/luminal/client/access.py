"""Organisations and their keys, who is calling, and who changed what."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from luminal.client.records import CapPeriod, Order, Record, Role
from luminal.client.steps import Call, Steps, fetch, order, parse, segment, send

CSRF_HEADER = "X-CSRF-Token"


RequestRate: TypeAlias = Annotated[
    str, Field(pattern=r"^[1-9][0-9]{0,8}/(s|min|h)$", description="Such as 10/s, 600/min or 50/h.")
]


class Org(Record):
    name: str
    created_at: datetime


class NewOrg(Order):
    name: str


class Key(Record):
    id: str
    org: str
    name: str | None
    role: Role
    model: str | None
    rate: str | None = None
    created_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None


class IssuedKey(Key):
    key: str = Field(description="The secret. It is shown this once.")


class NewKey(Order):
    org: str | None = None
    name: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,100}$")] | None = None
    role: Role | None = Field(None, description="By default deploy, or inference with a model.")
    model: str | None = None
    rate: RequestRate | None = None
    expires_at: datetime | None = Field(
        None, description="By default when its maker does. A time with no zone is UTC."
    )
    cap_nanousd: int | None = Field(None, ge=0, le=10**18, strict=True)
    cap_period: CapPeriod | None = Field(None, description="By default month.")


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


def keys(*, org: str | None = None) -> Steps[list[Key]]:
    return fetch(list[Key], "GET", "/api/keys", org=org)


def create_key(
    *,
    org: str | None = None,
    name: str | None = None,
    role: Role | None = None,
    model: str | None = None,
    rate: str | None = None,
    expires: datetime | timedelta | None = None,
    cap_nanousd: int | None = None,
    cap_period: CapPeriod | None = None,
) -> Steps[IssuedKey]:
    """`rate` limits its inference requests: "10/s", "600/min" or "50/h".

    It `expires` at a time, which is UTC if it has no zone, or so long from now.
    """
    key = order(
        NewKey,
        org=org,
        name=name,
        role=role,
        model=model,
        rate=rate,
        expires_at=datetime.now(UTC) + expires if isinstance(expires, timedelta) else expires,
        cap_nanousd=cap_nanousd,
        cap_period=cap_period,
    )
    return fetch(IssuedKey, "POST", "/api/keys", key)


def revoke_key(key_id: str) -> Steps[Key]:
    return fetch(Key, "DELETE", f"/api/keys/{segment(key_id)}")


def orgs() -> Steps[list[Org]]:
    return fetch(list[Org], "GET", "/api/orgs")


def create_org(name: str) -> Steps[Org]:
    return fetch(Org, "POST", "/api/orgs", order(NewOrg, name=name))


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
