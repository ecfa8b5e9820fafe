"""The Open Inference Protocol, with Triton's binary tensors, configuration and statistics: /v2."""

import zlib
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse

from luminal.client.records import TensorSpec
from luminal.client.tensors import DATATYPES, HEADER_LENGTH
from luminal.ir.dtypes import DType
from luminal_billing.reports import Activity
from luminal_gateway import VERSION
from luminal_gateway.accounts import Caller
from luminal_gateway.bodies import WINDOW_BITS, in_thread_if, read_body
from luminal_gateway.metering import metered
from luminal_gateway.services import Services, TheCaller, TheServices, caller_of, services_of
from luminal_gateway.tensor_replies import encode_response
from luminal_gateway.tensor_requests import decode_request
from luminal_infra.schema import now
from luminal_scheduler.versions import Version

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

F = TypeVar("F", bound=Callable[..., Any])

_MODEL = "/models/{name}"
_VERSION = "/models/{name}/versions/{version}"
_LARGE_BYTES = 64 * 1024
_STATES = {"compiling": "LOADING", "optimizing": "READY", "ready": "READY", "failed": "UNAVAILABLE"}


def _reference(request: Request) -> str:
    return "@".join(request.path_params.values())


def _named(request: Request, services: TheServices, caller: TheCaller) -> Version:
    return services.version(caller, _reference(request))


def _path(*names: str) -> dict[str, Any]:
    """For /openapi.json. The two forms of each route share a function that reads its own path."""
    text = {"in": "path", "required": True, "schema": {"type": "string"}}
    return {"parameters": [{"name": name, **text} for name in names]}


def _model_route(method: str, suffix: str) -> Callable[[F], F]:
    def register(handler: F) -> F:
        for path, names in ((_MODEL, ["name"]), (_VERSION, ["name", "version"])):
            router.add_api_route(
                path + suffix, handler, methods=[method], openapi_extra=_path(*names)
            )
        return handler

    return register


TheVersion = Annotated[Version, Depends(_named)]


@_model_route("POST", "/infer")
async def infer(request: Request) -> Response:
    services, caller = await services_of(request), await caller_of(request)
    body = await read_body(request, services.settings.max_request_bytes)
    model = await services.model(caller, _reference(request), request)
    async with metered(request, model, body) as meter:
        asked, inputs = await in_thread_if(
            len(body) > _LARGE_BYTES, decode_request, body, request.headers.get(HEADER_LENGTH)
        )
        wanted = asked.wanted_outputs(model.graph.bundle.main.outputs)
        (outputs,) = await meter.run(inputs)
        fields = {
            "id": meter.request_id if asked.id is None else asked.id,
            "model_name": model.version.name,
            "model_version": str(model.version.number),
        }
        large = sum(array.nbytes for array in outputs.values()) > _LARGE_BYTES
        reply, length = await in_thread_if(large, encode_response, fields, outputs, wanted)
        headers = {} if length is None else {HEADER_LENGTH: str(length)}
        # Tensors compress slowly and poorly, so only for a client that names just one encoding.
        if (encoding := request.headers.get("Accept-Encoding")) in WINDOW_BITS:
            headers["Content-Encoding"] = encoding
            reply = await in_thread_if(large, zlib.compress, reply, 1, WINDOW_BITS[encoding])
    kind = "application/json" if length is None else "application/octet-stream"
    return Response(reply, headers=headers, media_type=kind)


@router.get("")
async def server_metadata() -> dict[str, Any]:
    extensions = ["binary_tensor_data", "classification", "model_configuration", "statistics"]
    return {"name": "luminal", "version": VERSION, "extensions": extensions}


@router.post("/repository/index")
def repository_index(services: TheServices, caller: TheCaller) -> list[dict[str, str]]:
    return [
        {"name": v.name, "version": str(v.number), "state": _STATES[v.state]}
        for v in services.versions(caller)
    ]


@router.get("/models/stats")  # Before the routes that would take "stats" for a name.
def all_statistics(services: TheServices, caller: TheCaller) -> dict[str, Any]:
    return _statistics(services, caller, services.versions(caller))


@_model_route("GET", "/stats")
def statistics(found: TheVersion, services: TheServices, caller: TheCaller) -> dict[str, Any]:
    return _statistics(services, caller, [found])


@_model_route("GET", "")
def metadata(found: TheVersion, services: TheServices) -> dict[str, Any]:
    def tensors(specs: list[TensorSpec]) -> list[dict[str, Any]]:
        return [{"name": s.name, "datatype": _datatype(s), "shape": s.fixed_shape} for s in specs]

    history = services.scheduler.deployments.history(found.org_id, found.name)
    return {
        "name": found.name,
        "versions": [str(v.number) for v in history if _STATES[v.state] == "READY"],
        "platform": "luminal",
        "inputs": tensors(found.graph.signature.inputs),
        "outputs": tensors(found.graph.signature.outputs),
    }


@_model_route("GET", "/config")
def configuration(found: TheVersion) -> dict[str, Any]:
    def tensors(specs: list[TensorSpec]) -> list[dict[str, Any]]:
        return [
            {"name": s.name, "data_type": f"TYPE_{_datatype(s)}", "dims": s.fixed_shape}
            for s in specs
        ]

    return {
        "name": found.name,
        "platform": "luminal",
        "max_batch_size": 0,  # To Triton's clients this means that the shapes are complete.
        "input": tensors(found.graph.signature.inputs),
        "output": tensors(found.graph.signature.outputs),
    }


@_model_route("GET", "/ready")
def model_ready(found: TheVersion) -> Response:
    """Ready means compiled. Asking does not load a model that has scaled to zero."""
    if _STATES[found.state] == "READY":
        return JSONResponse({"name": found.name, "ready": True})
    why = found.error or "It is still compiling."
    return JSONResponse({"name": found.name, "ready": False, "error": why}, 503)


def _datatype(spec: TensorSpec) -> str:
    return DATATYPES[DType(spec.dtype)]


def _statistics(services: Services, caller: Caller, versions: Iterable[Version]) -> dict[str, Any]:
    """This month's, from the ledger."""
    activity = services.reports.activity(caller.scope(caller.org_id), now())

    def entry(version: Version) -> dict[str, Any]:
        seen = activity.get((version.name, version.number), Activity())
        return {
            "name": version.name,
            "version": str(version.number),
            "inference_count": seen.requests,
            "execution_count": seen.batches,
            "inference_stats": {
                "success": {"count": seen.requests, "ns": seen.queue_ns + seen.execution_ns},
                "fail": {"count": seen.failed_requests, "ns": 0},
                "queue": {"count": seen.requests, "ns": seen.queue_ns},
                "compute_infer": {"count": seen.requests, "ns": seen.execution_ns},
            },
        }

    return {"model_stats": [entry(version) for version in versions]}
