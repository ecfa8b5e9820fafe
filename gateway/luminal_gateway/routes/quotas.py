"""An organisation's limits on warm copies, storage and search time."""

from fastapi import APIRouter

from luminal.client.quotas import NewQuota, Quota
from luminal_gateway.services import TheCaller, TheServices

router = APIRouter(prefix="/api", tags=["Accounts"])


@router.get("/quota")
def get_quota(services: TheServices, caller: TheCaller, org: str | None = None) -> Quota:
    caller.require("deploy")
    scheduler, org_id = services.scheduler, services.org_id(caller, org)
    limits, used = scheduler.quotas.standing(org_id, scheduler.graphs.pieces.stored_bytes(org_id))
    return Quota(org=org or caller.org, limits=limits, used=used)


@router.post("/quota")
def set_quota(
    wanted: NewQuota, services: TheServices, caller: TheCaller, org: str | None = None
) -> Quota:
    caller.require("operator")
    services.scheduler.quotas.set(services.org_id(caller, org), wanted)
    return get_quota(services, caller, org)
