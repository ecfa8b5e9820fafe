"""What a schema does not suggest: requests that are good, but for one hostile part."""

import copy
import gzip
import json
import re
from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote

from tests.e2e.routes import ONE_ROW, ROUTES
from tests.fuzz.mutations import NUMBERS, ODD, mutate, places
from tests.fuzz.sites import MODELS

DATES = [
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999-23:59", "0000-01", "9999-12"),
    *("0001-01", "1969-12-31", "9999-12-31T23:59:59Z", "2030-02-30", "2030-13", "253402300799"),
]
WORDS = [
    *DATES,
    "affine@0",
    "affine@" + "9" * 30,
    "affine@٣",
    "affine:cpu@1",
    "affine:",
    "cpu,",
    "²",
]
# As JSON text, since no Python value is written so.
SPELLINGS = [
    *("1e999", "-1e999", "1e-999", "9" * 5000, "-0", "NaN", "-Infinity", '"\\udc00\\ud800"'),
    *("[" * depth + "]" * depth for depth in (90, 300, 1000, 100_000)),
    *('{"items":' * depth + "{}" + "}" * depth for depth in (90, 300, 1000, 100_000)),
]
_HEADERS = ("Idempotency-Key", "Inference-Header-Content-Length", "Content-Type", "Cookie")
_HEADERS += ("Accept-Encoding", "Content-Encoding", "Origin", "X-Request-Id")

_SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 0, "multipleOf": 2},
        "s": {"type": "string", "pattern": "a+", "maxLength": 3},
        "l": {"type": "array", "items": {"$ref": "#/$defs/e"}, "minItems": 1},
    },
    "$defs": {"e": {"anyOf": [{"enum": ["a", 1.5]}, {"const": None}]}},
    "required": ["n"],
}
_FUNCTION = {"name": "f", "description": "d", "parameters": _SCHEMA, "strict": True}
_CALL = {"name": "f", "arguments": '{"n": 1}'}
_SAMPLING = {"temperature": 1, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 1, "stop": ["x"]}
_SAMPLING |= {"logit_bias": {"5": 1}, "repetition_penalty": 1.1, "stream": False, "user": "u"}
_HELLO = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
_BODIES = {
    "/v1/chat/completions": [
        {"messages": [_HELLO], "max_tokens": 2, "n": 2, "logprobs": True, "top_logprobs": 2}
        | _SAMPLING,
        {
            "messages": [
                {"role": "assistant", "tool_calls": [{"id": "c", "function": _CALL}]},
                {"role": "tool", "tool_call_id": "c", "content": "1"},
            ],
            "tools": [{"type": "function", "function": _FUNCTION}],
            "tool_choice": {"type": "function", "function": {"name": "f"}},
            "chat_template_kwargs": {"a": 1},
            "max_tokens": 4,
        },
        {
            "messages": [_HELLO],
            "response_format": {"type": "json_schema", "json_schema": {"schema": _SCHEMA}},
            "stream": True,
            "max_tokens": 8,
        },
    ],
    "/v1/completions": [
        {"prompt": [[5, 6], [7]], "max_tokens": 2, "echo": True, "logprobs": 1} | _SAMPLING,
        {"prompt": "Hi", "max_tokens": 2, "stream": True},
    ],
    "/v1/responses": [
        {
            "input": [_HELLO, {"type": "function_call", "call_id": "c", **_CALL}],
            "tools": [{"type": "function", **_FUNCTION}],
            "text": {"format": {"type": "json_schema", "schema": _SCHEMA}},
            "metadata": {"a": "b"},
            "max_output_tokens": 4,
        }
    ],
    "/v1/embeddings": [{"input": ["Hi"], "dimensions": 1}, {"input": [[5, 6]], "user": "u"}],
    "/v1/classify": [{"input": [5, 6]}],
    "/v1/rerank": [{"query": "Hi", "documents": ["a", {"text": "b"}], "top_n": 1}],
    "/api/keys": [
        {"name": "n", "org": "default", "rate": "1/s", "expires_at": "2999-01-01T00:00:00Z"},
        {"model": "affine", "role": "inference", "cap_nanousd": 5, "cap_period": "day"},
    ],
    "/api/orgs": [{"name": "other"}],
    "/api/fit": [
        {
            "footprint": {"weight_bytes": 1}
            | {"cache": {"context": 64, "page_tokens": 32, "page_bytes": 64, "source_pages": 0}},
            "device": ["cpu"],
            "max_context": 32,
        }
    ],
    "/api/deployments": [
        {"name": "spare", "graph": "<graph>", "device": "cpu", "budget": 0, "samples": None}
    ],
    "/api/deployments/{reference}/promote": [{"percent": 50}],
    "/api/deployments/{reference}/rollback": [{"release": 1}],
    "/api/deployments/{reference}/warm": [{"minimum": 0}],
    "/api/quota": [{"warm_copies": 1, "stored_bytes": 10**9, "search_seconds": 1.5}],
    "/api/prices": [{"device": "cpu", "nanousd_per_second": 1000}],
    "/api/credits": [{"id": "c", "org": "default", "reason": "r", "nanousd": 1}],
    "/api/corrections": [
        {"id": "d", "reason": "r", "request_id": "<receipt>", "charge_nanousd": 0}
    ],
    "/v2/models/{name}/infer": [
        ONE_ROW | {"id": "i", "outputs": [{"name": "y", "parameters": {"classification": 2}}]}
    ],
}


def real_values(place):
    """By the name of a parameter or a field."""
    things, month = place.things, f"{datetime.now(UTC):%Y-%m}"
    return {
        **dict.fromkeys(("name", "reference"), things["model"]),
        **dict.fromkeys(("graph", "graph_id"), things["graph"]),
        **dict.fromkeys(("key", "key_id"), things["key"]),
        **dict.fromkeys(("month", "invoice"), month),
        "request_id": things["receipt"],
        "job_id": things["job"],
        "piece_id": "0" * 64,
        "route": "v2/models/affine/infer",
        "version": "1",
        "org": "default",
        "device": "cpu",
    }


def send_some(place, described, rng, wanted):
    """A few requests to each route that is `wanted`, and more where the body is large."""
    for route in ROUTES:
        method, path = route.name.split()
        if not wanted(method, path):
            continue
        operation = described["paths"][path][method.lower()]
        queries = [x["name"] for x in operation.get("parameters", ()) if x["in"] == "query"]
        for body in _BODIES.get(path, [route.body]) if method == "POST" else [None]:
            if path in MODELS:
                body = body | {"model": MODELS[path]}
            body = json.loads(re.sub(r"<(\w+)>", lambda m: place.things[m[1]], json.dumps(body)))
            for _ in range(2 + 2 * len(queries) + 2 * len(list(places(body)))):
                _send(place, method, path, queries, copy.deepcopy(body), rng)


def _send(place, method, path, queries, body, rng):
    def odd():
        return quote(str(rng.choice(rng.choice((NUMBERS, ODD, WORDS)))), errors="surrogatepass")

    roll, real, headers = rng.random(), real_values(place), {"Content-Type": "application/json"}
    if path.endswith("/promote"):
        real["reference"] += "@1"
    in_address = roll < 0.1 or not body
    url = re.sub(r"{(\w+)}", lambda m: odd() if in_address and roll < 0.5 else real[m[1]], path)
    if path in MODELS and rng.random() < 0.05:
        url = f"/api/jobs{url}"
    if in_address:
        chosen = rng.sample(queries, min(len(queries), rng.choice((1, 1, 2))))
        url += "?" + "&".join(f"{name}={odd()}" for name in chosen)
    elif roll < 0.15:
        headers[rng.choice(_HEADERS)] = rng.choice((odd().encode(), b"\xff\xfe", b"gzip;q=x"))
    elif roll < 0.4:
        part, key = rng.choice(list(places(body)))
        part[key] = "<spelling>"
    else:
        mutate(body, rng, WORDS)
    content = json.dumps(body).replace('"<spelling>"', rng.choice(SPELLINGS)) if body else None
    if body and rng.random() < 0.002:
        content, headers["Content-Encoding"] = _bomb(), "gzip"
    place.send(f"{method} {path}", method, url, rng.choice(place.keys), headers, content=content)


@cache
def _bomb():
    return gzip.compress(b" " * 2**27, 1)
