"""Every route, and who may use it. A route that is missing here fails the walk."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime

ONE_ROW = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}
MODEL = {"model": "<model>"}
CHAT = MODEL | {"messages": [{"role": "user", "content": "Hi"}]}
UPLOAD = {"pieces": [{"id": "0" * 64, "size": 1}]}
ADJUSTMENT = {"id": "walk", "org": "nobody", "reason": "None"}

_PARAMETERS = {
    "name": "<model>",
    "reference": "<model>",
    "job_id": "<job>",
    "graph_id": "<graph>",
    "key_id": "<key>",
    "request_id": "<receipt>",
    "route": "v2/models/<model>/infer",
    "version": "1",
    "month": f"{datetime.now(UTC):%Y-%m}",
    "piece_id": "0" * 64,
}


@dataclass(frozen=True)
class Route:
    """Its body is well formed, and harmless when the things that it names do not exist."""

    name: str
    role: str | None
    body: object = None
    audited: bool = False
    files: dict | None = None
    """With these, the body is a form."""

    @property
    def method(self):
        return self.name.split()[0]

    @property
    def path(self):
        path = self.name.split()[1].replace("/promote", "@1/promote")  # It needs a version.
        return re.sub(r"\{(\w+)\}", lambda match: _PARAMETERS[match[1]], path)

    @property
    def names_things(self):
        return "<" in self.path + json.dumps(self.body)

    def call(self, http, things, **options):
        def filled(text):
            return re.sub(r"<(\w+)>", lambda match: things[match[1]], text)

        body = json.loads(filled(json.dumps(self.body)))
        content = {"data": body, "files": self.files} if self.files else {"json": body}
        return http.request(self.method, filled(self.path), **content, **options)


def change(name, role, body=None):
    return Route(name, role, body, audited=True)


ROUTES = [
    Route("GET /health", None),
    Route("GET /ready", None),
    Route("GET /v2/health/live", None),
    Route("GET /v2/health/ready", None),
    Route("POST /v1/chat/completions", "inference", CHAT),
    Route("POST /v1/completions", "inference", MODEL | {"prompt": "Hi"}),
    Route("POST /v1/responses", "inference", MODEL | {"input": "Hi"}),
    Route("POST /v1/embeddings", "inference", MODEL | {"input": "Hi"}),
    Route("POST /v1/classify", "inference", MODEL | {"input": "Hi"}),
    Route("POST /v1/rerank", "inference", MODEL | {"query": "Hi", "documents": ["Hi"]}),
    Route("POST /v1/audio/transcriptions", "inference", MODEL, files={"file": b"RIFF"}),
    Route("GET /v1/models", "inference"),
    Route("GET /v1/models/{name}", "inference"),
    Route("GET /v2", "inference"),
    Route("POST /v2/repository/index", "inference"),
    Route("GET /v2/models/stats", "inference"),
    *(
        route
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        for route in (
            Route(f"POST {model}/infer", "inference", ONE_ROW),
            Route(f"GET {model}", "inference"),
            Route(f"GET {model}/config", "inference"),
            Route(f"GET {model}/ready", "inference"),
            Route(f"GET {model}/stats", "inference"),
        )
    ),
    Route("POST /api/jobs/{route}", "inference", ONE_ROW),
    Route("GET /api/jobs", "inference"),
    Route("GET /api/jobs/{job_id}", "inference"),
    Route("GET /api/jobs/{job_id}/result", "inference"),
    change("DELETE /api/jobs/{job_id}", "inference"),
    Route("GET /api/status", "inference"),
    Route("GET /api/deployments", "inference"),
    Route("GET /api/deployments/{reference}", "inference"),
    Route("GET /api/requests", "inference"),
    Route("GET /api/requests/{request_id}", "inference"),
    Route("GET /api/usage", "inference"),
    Route("GET /api/usage/series", "inference"),
    Route("GET /api/prices", "inference"),
    Route("GET /api/caps", "inference"),
    change("POST /api/sessions", "inference"),
    change("POST /api/sessions/links", "inference"),
    Route("GET /api/sessions/current", "inference"),
    change("DELETE /api/sessions/current", "inference"),
    Route("POST /api/fit", "deploy", {"footprint": {"weight_bytes": 1}}),
    Route("POST /api/uploads", "deploy", UPLOAD),
    Route("PUT /api/uploads/pieces/{piece_id}", "deploy"),
    change("POST /api/uploads/finish", "deploy", UPLOAD),
    change("POST /api/graphs", "deploy"),
    Route("GET /api/graphs/{graph_id}", "deploy"),
    change("POST /api/samples", "deploy"),
    change("POST /api/deployments", "deploy", {"name": "taken", "graph": "<graph>"}),
    Route("GET /api/deployments/{reference}/explanation", "deploy"),
    Route("GET /api/deployments/{reference}/history", "deploy"),
    Route("GET /api/deployments/{reference}/logs", "deploy"),
    change("POST /api/deployments/{reference}/promote", "deploy"),
    change("POST /api/deployments/{reference}/rollback", "deploy"),
    change("POST /api/deployments/{reference}/warm", "deploy"),
    change("DELETE /api/deployments/{reference}", "deploy"),
    Route("GET /api/quota", "deploy"),
    Route("GET /api/keys", "admin"),
    change("POST /api/keys", "admin", {}),
    change("DELETE /api/keys/{key_id}", "admin"),
    change("POST /api/caps", "admin", {"limit_nanousd": 1, "key_id": "<key>"}),
    Route("GET /api/audit", "admin"),
    Route("GET /api/invoices", "admin"),
    Route("GET /api/invoices/{month}", "admin"),
    Route("GET /api/adjustments", "admin"),
    Route("GET /api/billing/audit", "admin"),
    Route("GET /api/orgs", "operator"),
    change("POST /api/orgs", "operator", {"name": "default"}),
    change("POST /api/quota", "operator", {}),
    change("POST /api/prices", "operator", {"device": "abacus", "nanousd_per_second": 1}),
    change("POST /api/credits", "operator", ADJUSTMENT | {"nanousd": 1}),
    change(
        "POST /api/corrections",
        "operator",
        ADJUSTMENT | {"request_id": "<receipt>", "charge_nanousd": 0},
    ),
    Route("GET /api/fleet", "operator"),
    Route("GET /metrics", "operator"),
]
