"""Hard limits on what an organisation, or one of its keys, may spend."""

import asyncio

from fastapi import APIRouter

from luminal.client.caps import Cap, NewCap
from luminal_billing.caps import Author
from luminal_gateway.services import TheCaller, TheServices
from luminal_infra.schema import now

router = APIRouter(prefix="/api", tags=["Billing"])


@router.get("/caps")
def list_caps(services: TheServices, caller: TheCaller, org: str | None = None) -> list[Cap]:
    """An inference key sees only its own."""
    return services.caps.of(caller.scope(services.org_id(caller, org)), now())


@router.post("/caps")
async def set_cap(
    wanted: NewCap, services: TheServices, caller: TheCaller, org: str | None = None
) -> list[Cap]:
    """Set or remove one cap. It binds every request that arrives after the answer."""
    caller.require("admin")
    org_id = await asyncio.to_thread(services.org_id, caller, org)
    author = Author(caller.key_id, caller.has("operator"))
    await asyncio.to_thread(services.caps.change, author, org_id, wanted)
    services.forget_callers()
    await services.purses.reconsider(org_id)
    await services.until_all_have_forgotten()
    return await asyncio.to_thread(list_caps, services, caller, org)
