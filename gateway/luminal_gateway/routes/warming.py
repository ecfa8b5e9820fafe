"""Loading a model before it is called."""

from fastapi import APIRouter

from luminal.client.warming import Warming, Warmth
from luminal_gateway.services import TheCaller, TheServices

router = APIRouter(tags=["Deployments"])


@router.post("/api/deployments/{reference}/warm")
async def warm(
    reference: str, services: TheServices, caller: TheCaller, wanted: Warming | None = None
) -> Warmth:
    """Returns once it is loaded on the executors that there are."""
    caller.require("deploy")
    minimum = wanted.minimum if wanted else None
    return await services.scheduler.warm_copies.warm(caller.org_id, reference, minimum)
