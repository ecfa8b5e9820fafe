"""OpenAI's API: /v1."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from luminal.ir.dtypes import Array
from luminal_gateway import texts
from luminal_gateway.bodies import in_thread_if, parse_json, read_body
from luminal_gateway.metering import metered
from luminal_gateway.services import TheCaller, TheServices, caller_of, services_of
from luminal_infra.errors import BadRequestError
from luminal_scheduler.scheduler import Model
from luminal_scheduler.versions import Version

router = APIRouter(prefix="/v1", tags=["OpenAI"])

_LARGE_BODY_BYTES = 2048
_MANY_VECTORS = 16


class EmbeddingRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    input: Any = Field(description="A text, a list of token ids, or a list of either.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: PositiveInt | None = None
    user: str | None = None


_BODY = {"content": {"application/json": {"schema": EmbeddingRequest.model_json_schema()}}}


@router.post("/embeddings", openapi_extra={"requestBody": _BODY})
async def embeddings(request: Request) -> Response:
    services, caller = await services_of(request), await caller_of(request)
    body = await read_body(request, services.settings.max_request_bytes)
    large = len(body) > _LARGE_BODY_BYTES
    wanted = await in_thread_if(large, parse_json, EmbeddingRequest, body)
    model = await services.model(caller, wanted.model)
    async with metered(request, model, body) as meter:
        parts = await in_thread_if(large, _parts, model, wanted)
        tokens = meter.input_tokens = sum(len(part["input_ids"]) for part in parts)
        outputs = await meter.run(*parts)
        many = sum(len(output["embeddings"]) for output in outputs) > _MANY_VECTORS
        reply = await in_thread_if(many, _reply, wanted, outputs, tokens)
    return Response(reply, media_type="application/json")


@router.get("/models")
def list_models(services: TheServices, caller: TheCaller) -> dict[str, Any]:
    live = (version for version in services.versions(caller) if version.live)
    return {"object": "list", "data": [_card(v.name, v, caller.org) for v in live]}


@router.get("/models/{name:path}")
def retrieve_model(name: str, services: TheServices, caller: TheCaller) -> dict[str, Any]:
    return _card(name, services.version(caller, name), caller.org)


def _card(name: str, version: Version, org: str) -> dict[str, Any]:
    created = int(version.created_at.timestamp())
    return {"id": name, "object": "model", "created": created, "owned_by": org}


def _parts(model: Model, wanted: EmbeddingRequest) -> list[dict[str, Array]]:
    name = model.version.name
    if model.version.graph.task != "embedding":
        raise BadRequestError(f"{name} does not embed text; call /v2/models/{name}/infer.")
    width = model.graph.bundle.main.outputs["embeddings"].shape[1]
    if wanted.dimensions and isinstance(width, int) and wanted.dimensions > width:
        raise BadRequestError(f"dimensions is {wanted.dimensions}, but {name} has only {width}.")
    sequences = texts.token_ids(model.graph, wanted.input)
    return list(texts.packed_parts(model.graph, sequences, model.runnable.batch_work))


def _reply(wanted: EmbeddingRequest, outputs: Sequence[Mapping[str, Array]], tokens: int) -> bytes:
    vectors = np.concatenate([output["embeddings"] for output in outputs])
    if wanted.dimensions:
        cut = vectors[:, : wanted.dimensions]
        vectors = cut / np.maximum(np.linalg.norm(cut, axis=1, keepdims=True), 1e-12)
    encoded = wanted.encoding_format == "base64"
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": base64.b64encode(vector.tobytes()).decode() if encoded else vector,
        }
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    reply = {"object": "list", "data": data, "model": wanted.model, "usage": usage}
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
