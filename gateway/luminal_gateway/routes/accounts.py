"""Organisations, keys, and what was done with them."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query

from luminal.client.access import AuditEntry, IssuedKey, Key, NewKey, NewOrg, Org
from luminal.client.records import CapPeriod
from luminal_gateway.accounts import Caller
from luminal_gateway.rates import RateLimit
from luminal_gateway.services import Services, TheCaller, TheServices
from luminal_infra.errors import BadRequestError, ForbiddenError
from luminal_infra.schema import now
from luminal_scheduler.versions import check_name

router = APIRouter(prefix="/api", tags=["Accounts"])

_Word = Annotated[str | None, Query(pattern=r"^\w+$")]
_LAST_MOMENT = datetime(9999, 1, 1, tzinfo=UTC)


@router.get("/orgs")
def list_orgs(services: TheServices, caller: TheCaller) -> list[Org]:
    caller.require("operator")
    return services.accounts.orgs()


@router.post("/orgs")
def create_org(wanted: NewOrg, services: TheServices, caller: TheCaller) -> Org:
    caller.require("operator")
    return services.accounts.create_org(wanted.name)


@router.get("/keys")
def list_keys(services: TheServices, caller: TheCaller, org: str | None = None) -> list[Key]:
    caller.require("admin")
    return services.accounts.keys(services.org_id(caller, org))


@router.post("/keys")
def create_key(
    wanted: NewKey, services: TheServices, caller: TheCaller, org: str | None = None
) -> IssuedKey:
    """No key can make one that is stronger than itself, or outlives it."""
    role = wanted.role or ("deploy" if wanted.model is None else "inference")
    caller.require("admin")
    caller.require(role)
    if wanted.model is not None:
        check_name(wanted.model)
        if role != "inference":
            raise BadRequestError("A key for one model can only call it; leave out the role.")
    org_id = services.org_id(caller, wanted.org or org)
    rate = wanted.rate if caller.has("operator") else _rate_within(wanted.rate, caller, services)
    return services.accounts.create_key(
        org_id,
        role,
        wanted.name,
        wanted.model,
        rate,
        expires_at=_expiry_within(wanted.expires_at, caller),
        maker=caller,
        cap=_cap(wanted),
    )


@router.delete("/keys/{key_id}")
async def revoke_key(key_id: str, services: TheServices, caller: TheCaller) -> Key:
    caller.require("admin")
    key = await asyncio.to_thread(services.accounts.revoke_key, caller, key_id)
    services.forget_callers()
    return key


@router.get("/audit")
def read_audit_log(
    services: TheServices,
    caller: TheCaller,
    key_id: _Word = None,
    action: _Word = None,
    before: _Word = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    org: str | None = None,
) -> list[AuditEntry]:
    """Newest first; for the next page, pass the last id as `before`.

    An operator who names no `org` also gets all that operators did, to any organisation.
    """
    caller.require("admin")
    return services.audit_log.newest(
        services.org_id(caller, org),
        limit,
        all_of_operators=org is None and caller.has("operator"),
        key_id=key_id,
        action=action,
        before=before,
    )


def _cap(wanted: NewKey) -> tuple[int, CapPeriod] | None:
    if wanted.cap_nanousd is not None:
        return wanted.cap_nanousd, wanted.cap_period or "month"
    if wanted.cap_period is not None:
        raise BadRequestError("A cap's period needs a cap; give its amount too.")
    return None


def _expiry_within(wanted: datetime | None, caller: Caller) -> datetime | None:
    if wanted is None:
        return caller.expires_at
    wanted = wanted if wanted.tzinfo else wanted.replace(tzinfo=UTC)
    if not now() < wanted < _LAST_MOMENT:
        raise BadRequestError(f"A key cannot expire at {wanted}; give a time in the coming years.")
    if caller.expires_at and wanted > caller.expires_at:
        raise ForbiddenError(
            f"Your key expires at {caller.expires_at:%Y-%m-%d %H:%M:%S} UTC, and cannot make one "
            "that outlives it. Give an earlier expiry, or none."
        )
    return wanted


def _rate_within(wanted: str | None, caller: Caller, services: Services) -> str | None:
    if wanted is None:
        return str(caller.rate) if caller.rate else None
    most = caller.rate or services.default_rate
    if most and RateLimit.parse(wanted).per_second > most.per_second:
        raise ForbiddenError(f"Your key has the rate {most}; only the operator can give more.")
    return wanted
