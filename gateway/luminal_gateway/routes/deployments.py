"""Uploading graphs and deploying them."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import APIRouter, Request

from luminal.bundle import TextTask
from luminal.client.records import (
    Allotment,
    Build,
    Deployment,
    Explanation,
    Fit,
    NewDeployment,
    Price,
    Quote,
    Rate,
    StoredGraph,
    StoredSamples,
    TokenQuote,
    TokenRate,
)
from luminal.client.samples import read_samples
from luminal_billing.shares import charge
from luminal_compiler import explain
from luminal_gateway import texts
from luminal_gateway.prompts.jobs import Check
from luminal_gateway.prompts.pool import language_of
from luminal_gateway.services import Services, TheCaller, TheServices
from luminal_infra.errors import BadRequestError, UnavailableError
from luminal_scheduler.fitting import fit
from luminal_scheduler.graphs import read_servable
from luminal_scheduler.timing import Timing
from luminal_scheduler.token_timing import TokenTiming
from luminal_scheduler.versions import Version

router = APIRouter(prefix="/api", tags=["Deployments"])

_FILE = {"content": {"application/octet-stream": {"schema": {"type": "string"}}}}


@router.post("/fit")
def check_fit(wanted: Fit, services: TheServices, caller: TheCaller) -> Allotment | None:
    """Ask before an upload: refuses a model that cannot fit, and gives a chat model's cache."""
    caller.require("deploy")
    offers = services.scheduler.cluster.choose(wanted.device)
    allotments = fit(wanted.footprint, wanted.max_context, offers, services.settings)
    return allotments[offers[0].device.name]


@router.post("/graphs", openapi_extra={"requestBody": _FILE})
async def upload_graph(request: Request, services: TheServices, caller: TheCaller) -> StoredGraph:
    """The body is a .lmg file. It is checked whole before it is kept."""
    caller.require("deploy")
    async with _received(request, services, "upload.lmg") as (graph_id, file):
        return await asyncio.to_thread(_accept, services, caller.org_id, graph_id, file)


@router.post("/samples", openapi_extra={"requestBody": _FILE})
async def upload_samples(
    request: Request, services: TheServices, caller: TheCaller
) -> StoredSamples:
    """The body is a safetensors file, in which input `x` of sample 0 is the tensor `0/x`."""
    caller.require("deploy")
    async with _received(request, services, "samples.safetensors") as (samples_id, file):
        if not await asyncio.to_thread(read_samples, file):
            raise BadRequestError("The file holds no samples.")
        keep = services.scheduler.storage.put_samples
        await asyncio.to_thread(keep, caller.org_id, samples_id, file)
    return StoredSamples(id=samples_id)


@router.get("/graphs/{graph_id}")
def get_graph(graph_id: str, services: TheServices, caller: TheCaller) -> StoredGraph:
    caller.require("deploy")
    return services.scheduler.graphs.get(caller.org_id, graph_id)


@router.post("/deployments")
async def deploy(wanted: NewDeployment, services: TheServices, caller: TheCaller) -> Deployment:
    """Returns at once; poll the version for its state. A repeat changes nothing."""
    caller.require("deploy")
    await _check_prompts(services, caller.org_id, wanted.graph)
    version = await services.scheduler.deploy(caller.org_id, wanted)
    return _view(version, services, await asyncio.to_thread(services.prices.current))


@router.get("/deployments")
def list_deployments(services: TheServices, caller: TheCaller) -> list[Deployment]:
    prices = services.prices.current()
    return [_view(v, services, prices) for v in services.versions(caller)]


@router.get("/deployments/{reference}")
def get_deployment(reference: str, services: TheServices, caller: TheCaller) -> Deployment:
    """NAME[:DEVICE][@VERSION]."""
    version = services.version(caller, reference)
    return _view(version, services, services.prices.current())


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


@asynccontextmanager
async def _received(
    request: Request, services: Services, name: str
) -> AsyncIterator[tuple[str, Path]]:
    """The body's SHA-256, and a file of it that lasts as long as this block."""
    digest = hashlib.sha256()

    def keep(chunk: bytes) -> None:
        digest.update(chunk)
        stream.write(chunk)

    try:
        with services.scheduler.storage.scratch() as scratch:
            with (file := Path(scratch) / name).open("wb") as stream:
                async for chunk in request.stream():
                    await asyncio.to_thread(keep, chunk)
            yield digest.hexdigest(), file
    except OSError as error:
        raise UnavailableError(f"The platform cannot store the upload: {error.strerror}.") from None


async def _check_prompts(services: Services, org_id: int, graph_id: str) -> None:
    """Refuse a broken template. Its prompter stays, and spares the first request that wait."""
    graphs = services.scheduler.graphs
    if (await asyncio.to_thread(graphs.get, org_id, graph_id)).task == "chat":
        bundle = (await asyncio.to_thread(graphs.served, org_id, graph_id)).bundle
        await services.prompters.prepare(org_id, graph_id, lambda: language_of(bundle), Check(), 0)


def _accept(services: Services, org_id: int, graph_id: str, file: Path) -> StoredGraph:
    graph = read_servable(file)
    if isinstance(graph.bundle.task, TextTask):
        texts.tokenizer_of(graph)
    return services.scheduler.graphs.add(org_id, graph_id, file, graph)


def _view(version: Version, services: Services, prices: Mapping[str, Price]) -> Deployment:
    builds = [
        Build(
            device=build.device,
            state=build.state,
            artifact=build.artifact,
            budget=build.budget,
            allotment=build.allotment,
            quote=_quote(build.timing, prices[build.device]) if build.timing else None,
        )
        for build in version.builds
    ]
    return Deployment(
        **{name: value for name, value in builds[0] if name not in ("state", "budget")},
        state=version.state,
        budget=min(build.budget for build in builds),
        name=version.name,
        version=version.number,
        url=services.url + version.route,
        precision=version.precision,
        live=version.live,
        builds=builds,
        pinned=version.pinned,
        progress=version.progress,
        error=version.stranded(services.scheduler.dispatchers) or version.error,
        graph=version.graph,
        created_at=version.created_at,
    )


def _quote(timing: Timing | TokenTiming, price: Price) -> Quote | TokenQuote:
    if isinstance(timing, TokenTiming):
        return _token_quote(timing, price)

    def rate(size: int, batch_ns: int) -> Rate:
        share = batch_ns // size
        cost = charge(share, price.nanousd_per_second)
        return Rate(batch_size=size, execution_ns=share, charge_nanousd=cost)

    batched = rate(timing.batch_size, timing.batch_ns) if timing.batch_size > 1 else None
    return Quote(sizes=timing.sizes, alone=rate(1, timing.alone_ns), batched=batched)


def _token_quote(timing: TokenTiming, price: Price) -> TokenQuote:
    def rate(size: int, token_ns: int) -> TokenRate:
        cost = charge(token_ns * 10**6, price.nanousd_per_second)
        return TokenRate(batch_size=size, execution_ns=token_ns, nanousd_per_million_tokens=cost)

    batched = rate(timing.streams, timing.batched_ns) if timing.streams > 1 else None
    alone = rate(1, timing.alone_ns)
    return TokenQuote(input=rate(1, timing.prompt_ns), alone=alone, batched=batched)
