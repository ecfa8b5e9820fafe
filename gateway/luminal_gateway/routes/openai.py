"""OpenAI's API: /v1."""

import base64
from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import Field, PositiveInt

from luminal_gateway import texts
from luminal_gateway.bodies import documented
from luminal_gateway.services import TheCaller, TheServices
from luminal_gateway.text_requests import Result, TextRequest, answer, wrong_route
from luminal_infra.errors import BadRequestError
from luminal_scheduler.scheduler import Model
from luminal_scheduler.versions import Version

router = APIRouter(prefix="/v1", tags=["OpenAI"])


class EmbeddingRequest(TextRequest):
    input: Any = Field(description="A text, a list of token ids, or a list of either.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: PositiveInt | None = None

    def sequences(self, model: Model) -> list[texts.Tokens]:
        if model.version.graph.task != "embedding":
            raise wrong_route(model, "embed text")
        width = model.graph.bundle.main.outputs["embeddings"].shape[1]
        if self.dimensions and isinstance(width, int) and self.dimensions > width:
            raise BadRequestError(
                f"dimensions is {self.dimensions}, but {model.version.name} has only {width}."
            )
        return texts.encode(model.graph, self.input)

    def reply(self, result: Result) -> dict[str, Any]:
        vectors = result.rows("embeddings")
        if self.dimensions:
            cut = vectors[:, : self.dimensions]
            vectors = cut / np.maximum(np.linalg.norm(cut, axis=1, keepdims=True), 1e-12)
        encoded = self.encoding_format == "base64"
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector.tobytes()).decode() if encoded else vector,
            }
            for index, vector in enumerate(vectors)
        ]
        return {"object": "list", "data": data}


@router.post("/embeddings", openapi_extra=documented(EmbeddingRequest))
async def embeddings(request: Request) -> Response:
    return await answer(request, EmbeddingRequest)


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
