"""Organisations and keys."""

import asyncio

from fastapi import APIRouter

from luminal.client.records import IssuedKey, Key, NewKey, NewOrg, Org
from luminal_gateway.services import TheCaller, TheServices
from luminal_infra.errors import BadRequestError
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
    return services.accounts.create_key(org_id, role, wanted.name, wanted.model)


@router.delete("/keys/{key_id}")
async def revoke_key(key_id: str, services: TheServices, caller: TheCaller) -> Key:
    caller.require("admin")
    key = await asyncio.to_thread(services.accounts.revoke_key, caller, key_id)
    services.caller_with.forget()
    return key
