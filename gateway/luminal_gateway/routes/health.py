"""How the platform is doing."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from luminal.client.fleet import Fleet
from luminal.client.records import Pool, Status
from luminal_gateway import VERSION
from luminal_gateway.services import TheCaller, TheServices
from luminal_infra import metrics
from luminal_scheduler.fitting import executor_memory

router = APIRouter(tags=["Health"])


@router.get("/health")
@router.get("/v2/health/live")
async def live() -> dict[str, bool]:
    return {"live": True}


@router.get("/ready")
@router.get("/v2/health/ready")
async def ready(services: TheServices) -> Response:
    """Whether every pool has an executor, and the database answers."""
    # One that hangs fails no call, but it stops the heartbeats.
    answers = services.database.reachable and services.membership.in_touch
    is_ready = services.scheduler.ready and answers
    return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)


@router.get("/api/status")
async def status(services: TheServices, caller: TheCaller) -> Status:
    cluster, dispatchers = services.scheduler.cluster, services.scheduler.dispatchers
    pools = [
        Pool(
            device=name,
            executors=dispatchers[name].executors,
            memory_bytes=executor_memory(offer.device, offer.memory_bytes, services.settings),
            queued_requests=dispatchers[name].queue.waiting(caller.org_id),
        )
        for name, offer in cluster.offers.items()
    ]
    bans = await services.scheduler.bans.of(caller.org_id)
    return Status(
        url=services.url,
        version=VERSION,
        ready=services.scheduler.ready,
        org=caller.org,
        role=caller.role,
        pools=pools,
        default_device=cluster.default,
        warnings=list(cluster.warnings),
        quarantined=[ban for ban in bans if caller.sees(ban.model)],
    )


@router.get("/api/fleet")
async def fleet(services: TheServices, caller: TheCaller) -> Fleet:
    """What other gateways report of themselves is a second or two old."""
    caller.require("operator")
    return await services.lookout.fleet()


@router.get("/metrics")
async def prometheus(caller: TheCaller) -> Response:
    caller.require("operator")
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)
