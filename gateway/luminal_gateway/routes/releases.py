"""Promoting, rolling back and deleting versions, and the record of it all."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query

from luminal.client.records import Deployment
from luminal.client.releasing import Deleted, Event, History, Promotion, Rollback
from luminal_gateway.services import TheCaller, TheServices
from luminal_gateway.views import view

router = APIRouter(prefix="/api/deployments/{reference}", tags=["Releases"])


@router.post("/promote")
async def promote(
    reference: str, services: TheServices, caller: TheCaller, wanted: Promotion | None = None
) -> Deployment:
    """NAME@VERSION. It is loaded first, and nothing changes if that fails."""
    caller.require("deploy")
    percent = wanted.percent if wanted else 100
    version = await services.scheduler.lifecycle.switches.promote(caller.org_id, reference, percent)
    return view(version, services, await asyncio.to_thread(services.prices.current))


@router.post("/rollback")
async def rollback(
    reference: str, services: TheServices, caller: TheCaller, wanted: Rollback | None = None
) -> Deployment:
    """NAME ends a canary, or else returns to the version before, with the artifacts it had."""
    caller.require("deploy")
    release = wanted.release if wanted else None
    version = await services.scheduler.lifecycle.switches.rollback(
        caller.org_id, reference, release
    )
    return view(version, services, await asyncio.to_thread(services.prices.current))


@router.delete("")
async def delete(reference: str, services: TheServices, caller: TheCaller) -> Deleted:
    """NAME with all its versions, or NAME@VERSION alone. Receipts stay."""
    caller.require("deploy")
    gone = await services.scheduler.lifecycle.switches.delete(caller.org_id, reference)
    return Deleted(name=gone[0].name, versions=[version.number for version in gone])


@router.get("/history")
def history(reference: str, services: TheServices, caller: TheCaller) -> History:
    caller.require("deploy")
    deployments, prices = services.scheduler.deployments, services.prices.current()
    current = services.version(caller, reference)
    versions = deployments.history(caller.org_id, current.name)
    return History(
        versions=[view(version, services, prices) for version in versions],
        releases=deployments.releases(current),
    )


@router.get("/logs")
def logs(
    reference: str,
    services: TheServices,
    caller: TheCaller,
    after: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> list[Event]:
    """The last events of NAME or NAME@VERSION, or the first ones `after` an id. Oldest first."""
    caller.require("deploy")
    return services.scheduler.deployments.logs(caller.org_id, reference, after, limit)
