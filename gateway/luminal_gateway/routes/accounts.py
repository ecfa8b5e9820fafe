"""Organisations and keys."""

import asyncio

from fastapi import APIRouter

from luminal.client.records import IssuedKey, Key, NewKey, NewOrg, Org
from luminal_gateway.accounts import Caller
from luminal_gateway.rates import RateLimit
from luminal_gateway.services import Services, TheCaller, TheServices
from luminal_infra.errors import BadRequestError, ForbiddenError
from luminal_scheduler.versions import check_name

router = APIRouter(prefix="/api", tags=["Accounts"])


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
def create_key(wanted: NewKey, services: TheServices, caller: TheCaller) -> IssuedKey:
    """No key can make one that is stronger than itself."""
    role = wanted.role or ("deploy" if wanted.model is None else "inference")
    caller.require("admin")
    caller.require(role)
    if wanted.model is not None:
        check_name(wanted.model)
        if role != "inference":
            raise BadRequestError("A key for one model can only call it; leave out the role.")
    org_id = services.org_id(caller, wanted.org)
    rate = wanted.rate if caller.has("operator") else _rate_within(wanted.rate, caller, services)
    return services.accounts.create_key(org_id, role, wanted.name, wanted.model, rate)


@router.delete("/keys/{key_id}")
async def revoke_key(key_id: str, services: TheServices, caller: TheCaller) -> Key:
    caller.require("admin")
    key = await asyncio.to_thread(services.accounts.revoke_key, caller, key_id)
    services.caller_with.forget()
    return key


def _rate_within(wanted: str | None, caller: Caller, services: Services) -> str | None:
    if wanted is None:
        return str(caller.rate) if caller.rate else None
    most = caller.rate or services.default_rate
    if most and RateLimit.parse(wanted).per_second > most.per_second:
        raise ForbiddenError(f"Your key has the rate {most}; only the operator can give more.")
    return wanted
