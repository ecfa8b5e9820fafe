"""Classifying and reranking, in the shapes that vLLM uses."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import Field, NonNegativeInt

from luminal.bundle import ClassificationTask
from luminal_gateway import texts
from luminal_gateway.bodies import documented
from luminal_gateway.text_requests import Result, TextRequest, answer, wrong_route
from luminal_infra.errors import BadRequestError
from luminal_scheduler.scheduler import Model

router = APIRouter(prefix="/v1", tags=["Scores"])


class _ScoreRequest(TextRequest):
    use_activation: bool | None = Field(None, description="False gives the logits.")

    @property
    def output(self) -> str:
        return "logits" if self.use_activation is False else "scores"


class ClassifyRequest(_ScoreRequest):
    input: Any = Field(description="A text, a list of token ids, or a list of either.")

    def sequences(self, model: Model) -> list[texts.Tokens]:
        if not _labels(model):
            raise wrong_route(model, "classify text")
        return texts.encode(model.graph, self.input)

    def reply(self, result: Result) -> dict[str, Any]:
        labels = _labels(result.model)
        data = [
            {"index": i, "label": labels[row.argmax()], "probs": row, "num_classes": len(labels)}
            for i, row in enumerate(result.rows(self.output))
        ]
        created = int(time.time())
        return {"id": result.request_id, "object": "list", "created": created, "data": data}


class RerankRequest(_ScoreRequest):
    query: Annotated[str, Field(min_length=1)]
    documents: list[Any] = Field(description='Texts, or objects {"text": ...}.')
    top_n: NonNegativeInt | None = Field(None, description="0 means all.")
    return_documents: bool | None = None

    def sequences(self, model: Model) -> list[texts.Tokens]:
        if len(_labels(model)) != 1:
            raise wrong_route(model, "rerank")
        return texts.encode_pairs(model.graph, self.query, self._texts())

    def reply(self, result: Result) -> dict[str, Any]:
        scores, documents = result.rows(self.output)[:, 0], self._texts()
        results = [
            {"index": i, "relevance_score": scores[i]}
            | ({} if self.return_documents is False else {"document": {"text": documents[i]}})
            for i in np.argsort(-scores, kind="stable")[: self.top_n or None]
        ]
        return {"id": result.request_id, "results": results}

    def _texts(self) -> list[str]:
        found = []
        for index, document in enumerate(self.documents):
            match document:
                case str(text) | {"text": str(text)}:
                    found.append(text)
                case _:
                    raise BadRequestError(f'Document {index} must be a text or {{"text": ...}}.')
        return found


@router.post("/classify", openapi_extra=documented(ClassifyRequest))
async def classify(request: Request) -> Response:
    return await answer(request, ClassifyRequest)


@router.post("/rerank", openapi_extra=documented(RerankRequest))
async def rerank(request: Request) -> Response:
    """The documents by their relevance to the query, the best first."""
    return await answer(request, RerankRequest)


def _labels(model: Model) -> Sequence[str]:
    task = model.graph.bundle.task
    return task.labels if isinstance(task, ClassificationTask) else ()
