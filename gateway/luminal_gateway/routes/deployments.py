"""Deploying graphs."""

import asyncio

from fastapi import APIRouter

from luminal.client.records import (
    Allotment,
    Deployment,
    Explanation,
    Fit,
    NewDeployment,
)
from luminal_compiler import explain
from luminal_gateway.prompts.jobs import Check
from luminal_gateway.prompts.pool import language_of
from luminal_gateway.services import Services, TheCaller, TheServices
from luminal_gateway.views import view
from luminal_scheduler.fitting import fit

router = APIRouter(prefix="/api", tags=["Deployments"])


@router.post("/fit")
def check_fit(wanted: Fit, services: TheServices, caller: TheCaller) -> Allotment | None:
    """Ask before an upload: refuses a model that cannot fit, and gives a chat model's cache."""
    caller.require("deploy")
    offers = services.scheduler.cluster.choose(wanted.device)
    allotments = fit(wanted.footprint, wanted.max_context, offers, services.settings)
    return allotments[offers[0].device.name]


@router.post("/deployments")
async def deploy(wanted: NewDeployment, services: TheServices, caller: TheCaller) -> Deployment:
    """Returns at once; poll the version for its state. A repeat changes nothing."""
    caller.require("deploy")
    await _check_prompts(services, caller.org_id, wanted.graph)
    version = await services.scheduler.deploy(caller.org_id, wanted)
    return view(version, services, await asyncio.to_thread(services.prices.current))


@router.get("/deployments")
def list_deployments(services: TheServices, caller: TheCaller) -> list[Deployment]:
    prices = services.prices.current()
    return [view(v, services, prices) for v in services.versions(caller)]


@router.get("/deployments/{reference}")
def get_deployment(reference: str, services: TheServices, caller: TheCaller) -> Deployment:
    """NAME[:DEVICE][@VERSION]."""
    version = services.version(caller, reference)
    return view(version, services, services.prices.current())


@router.get("/deployments/{reference}/explanation")
def explanation(reference: str, services: TheServices, caller: TheCaller) -> Explanation:
    """What the compiler chose for the artifact that is serving on the first device, and why."""
    caller.require("deploy")
    version = services.version(caller, reference)
    version.check_compiled()
    first, *others = version.builds
    assert first.artifact is not None
    found = explain(services.scheduler.storage.artifact(version.org_id, first.artifact).folder)
    hints = (f"Also: luminal explain {version.name}:{b.device}@{version.number}" for b in others)
    html = found.html(f"{version.name}@{version.number}")
    return Explanation(text="\n\n".join([found.text(), *hints]), html=html, report=found.json())


async def _check_prompts(services: Services, org_id: int, graph_id: str) -> None:
    """Refuse a broken template. Its prompter stays, and spares the first request that wait."""
    graphs = services.scheduler.graphs
    if (await asyncio.to_thread(graphs.get, org_id, graph_id)).task == "chat":
        bundle = (await asyncio.to_thread(graphs.served, org_id, graph_id)).bundle
        await services.prompters.prepare(org_id, graph_id, lambda: language_of(bundle), Check(), 0)
