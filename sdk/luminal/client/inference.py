"""Running a model on tensors or on texts."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import httpx
import numpy as np
from numpy.typing import ArrayLike

from luminal.client import tensors
from luminal.client.lookups import deployment
from luminal.client.records import (
    Classified,
    Ranked,
)
from luminal.client.steps import Call, Steps, json_call, once, segment, send
from luminal.ir.dtypes import Array


class Outputs(dict[str, Array]):
    """A model's outputs by name, and the id of the request's receipt."""

    request_id: str


def infer(
    model: str, inputs: Mapping[str, ArrayLike], *, idempotency_key: str | None = None
) -> Steps[Outputs]:
    """Run `model` (NAME or NAME@VERSION) on arrays that have its dtypes, or on plain lists."""
    call = yield from infer_call(model, inputs, idempotency_key)
    return outputs_of((yield from send(call)))


def infer_call(
    model: str, inputs: Mapping[str, ArrayLike], idempotency_key: str | None
) -> Steps[Call]:
    plain = any(map(tensors.is_plain, inputs.values()))
    specs = (yield from deployment(model)).graph.signature.inputs if plain else []
    body, length = tensors.encode_request(tensors.as_arrays(inputs, specs))
    headers = {tensors.HEADER_LENGTH: str(length), **once(idempotency_key)}
    return Call("POST", f"/v2/models/{segment(model)}/infer", headers=headers, content=body)


def outputs_of(response: httpx.Response) -> Outputs:
    length = int(response.headers.get(tensors.HEADER_LENGTH, len(response.content)))
    outputs = Outputs(tensors.decode_response(response.content, length))
    outputs.request_id = response.headers["X-Request-Id"]
    return outputs


def embed(
    model: str, texts: str | Sequence[str], *, idempotency_key: str | None = None
) -> Steps[Array]:
    """One row per text, or one vector for a single string."""
    fields = {"model": model, "input": _listed(texts), "encoding_format": "base64"}
    reply = yield from _post_texts("/v1/embeddings", fields, idempotency_key)
    rows = (base64.b64decode(item["embedding"]) for item in reply["data"])
    vectors = np.stack([np.frombuffer(row, "<f4") for row in rows])
    return vectors[0] if isinstance(texts, str) else vectors


def classify(
    model: str, texts: str | Sequence[str], *, idempotency_key: str | None = None
) -> Steps[list[Classified]]:
    """The likeliest label of each text, and the probabilities of all."""
    fields = {"model": model, "input": _listed(texts)}
    reply = yield from _post_texts("/v1/classify", fields, idempotency_key)
    return [Classified(**item) for item in reply["data"]]


def rerank(
    model: str,
    query: str,
    documents: Sequence[str],
    *,
    top_n: int | None = None,
    idempotency_key: str | None = None,
) -> Steps[list[Ranked]]:
    """The documents by their relevance to the query, the best first."""
    given = _listed(documents)
    fields = {"model": model, "query": query, "documents": given, "top_n": top_n}
    reply = yield from _post_texts(
        "/v1/rerank", {**fields, "return_documents": False}, idempotency_key
    )
    return [Ranked(**item, document=given[item["index"]]) for item in reply["results"]]


def _listed(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _post_texts(path: str, fields: Mapping[str, object], idempotency_key: str | None) -> Steps[Any]:
    return (yield from send(json_call(path, fields, idempotency_key))).json()
