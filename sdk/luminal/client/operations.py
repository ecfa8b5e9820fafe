"""What a client can ask of the platform, apart from deploying."""

import base64
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from luminal.client import records as r
from luminal.client import tensors
from luminal.client.steps import Call, Steps, fetch, send
from luminal.errors import InputError
from luminal.ir.dtypes import Array

OrderT = TypeVar("OrderT", bound=r.Order)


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
) -> Steps[list[r.Classified]]:
    """The likeliest label of each text, and the probabilities of all."""
    fields = {"model": model, "input": _listed(texts)}
    reply = yield from _post_texts("/v1/classify", fields, idempotency_key)
    return [r.Classified(**item) for item in reply["data"]]


def rerank(
    model: str,
    query: str,
    documents: Sequence[str],
    *,
    top_n: int | None = None,
    idempotency_key: str | None = None,
) -> Steps[list[r.Ranked]]:
    """The documents by their relevance to the query, the best first."""
    given = _listed(documents)
    fields = {"model": model, "query": query, "documents": given, "top_n": top_n}
    reply = yield from _post_texts(
        "/v1/rerank", {**fields, "return_documents": False}, idempotency_key
    )
    return [r.Ranked(**item, document=given[item["index"]]) for item in reply["results"]]


def status() -> Steps[r.Status]:
    return fetch(r.Status, "GET", "/api/status")


def models() -> Steps[list[r.Deployment]]:
    """Each name's live version, or its newest if none is live."""
    return fetch(list[r.Deployment], "GET", "/api/deployments")


def deployment(name: str) -> Steps[r.Deployment]:
    """A deployment by NAME or NAME@VERSION."""
    return fetch(r.Deployment, "GET", f"/api/deployments/{segment(name)}")


def explain(name: str) -> Steps[r.Explanation]:
    """What the compiler chose for NAME or NAME@VERSION, and why."""
    return fetch(r.Explanation, "GET", f"/api/deployments/{segment(name)}/explanation")


def keys(*, org: str | None = None) -> Steps[list[r.Key]]:
    return fetch(list[r.Key], "GET", "/api/keys", org=org)


def create_key(
    *,
    org: str | None = None,
    name: str | None = None,
    role: r.Role | None = None,
    model: str | None = None,
    rate: str | None = None,
    expires: datetime | timedelta | None = None,
    cap_nanousd: int | None = None,
    cap_period: r.CapPeriod | None = None,
) -> Steps[r.IssuedKey]:
    """`rate` limits its inference requests: "10/s", "600/min" or "50/h".

    It `expires` at a time, which is UTC if it has no zone, or so long from now.
    """
    key = order(
        r.NewKey,
        org=org,
        name=name,
        role=role,
        model=model,
        rate=rate,
        expires_at=datetime.now(UTC) + expires if isinstance(expires, timedelta) else expires,
        cap_nanousd=cap_nanousd,
        cap_period=cap_period,
    )
    return fetch(r.IssuedKey, "POST", "/api/keys", key)


def revoke_key(key_id: str) -> Steps[r.Key]:
    return fetch(r.Key, "DELETE", f"/api/keys/{segment(key_id)}")


def orgs() -> Steps[list[r.Org]]:
    return fetch(list[r.Org], "GET", "/api/orgs")


def create_org(name: str) -> Steps[r.Org]:
    return fetch(r.Org, "POST", "/api/orgs", order(r.NewOrg, name=name))


def order(kind: type[OrderT], /, **fields: Any) -> OrderT:
    try:
        return kind(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field, why = fault["loc"][0], fault["msg"]
        if field == "rate":
            why = "write 10/s, 600/min or 50/h"
        raise InputError(f"Bad {field} {fault['input']!r}: {why}.") from None


def segment(text: str) -> str:
    """`text` as exactly one segment of a URL's path."""
    if text in ("", ".", "..") or "/" in text:  # A server decodes %2F before it finds the route.
        raise InputError(f"{text!r} is not a name or an id.")
    return quote(text, safe="@")


def _listed(texts: str | Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def json_call(path: str, fields: Mapping[str, object], idempotency_key: str | None) -> Call:
    headers = {"Content-Type": "application/json", **once(idempotency_key)}
    return Call("POST", path, headers=headers, content=json.dumps(fields).encode())


def _post_texts(path: str, fields: Mapping[str, object], idempotency_key: str | None) -> Steps[Any]:
    return (yield from send(json_call(path, fields, idempotency_key))).json()


def once(idempotency_key: str | None) -> dict[str, str]:
    return {} if idempotency_key is None else {"Idempotency-Key": quote(idempotency_key)}
