"""A real platform on loopback, with a model for each task, and the record of what it answered."""

import re
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

import luminal as lm
from tests.e2e import graphs
from tests.e2e.routes import ONE_ROW
from tests.fuzz import models
from tests.platforms import Platform

MODELS = {
    "/v1/chat/completions": "chat",
    "/v1/completions": "chat",
    "/v1/responses": "chat",
    "/v1/embeddings": "embedding",
    "/v1/classify": "classifier",
    "/v1/rerank": "classifier",
}
_SETTINGS = {"max_budget_seconds": 0.01, "max_executors": '{"cpu": 1}'}
_LONGEST_SECONDS = 30


@contextmanager
def site(folder):
    """The platform's log ends up in `folder`."""
    with tempfile.TemporaryDirectory() as home:
        platform = Platform(Path(home), **_SETTINGS)
        with platform.running(), platform.client() as operator:
            made = Site(platform, operator)
            before = made.workers()
            with closing(made.http):
                yield made
            made.look_for_damage(before)
        log = (platform.home / "logs" / "platform.log").read_text(errors="replace")
    (folder / "platform.log").write_text(log)
    if count := log.count("Traceback"):
        made.finds["log"] = f"{count} tracebacks in {folder / 'platform.log'}"


class Site:
    def __init__(self, platform, operator):
        self.platform, self.operator, self.http = platform, operator, platform.http()
        self.statuses, self.finds = Counter(), {}
        for name in dict.fromkeys(MODELS.values()):
            operator.deploy(lm.Graph.from_bundle(getattr(models, name)()), name, budget=0)
        for name in ("affine", "spare"):
            graph = operator.deploy(graphs.affine(), name, budget=0).graph.id
        self.keys = [platform.login.api_key, operator.create_key(role="admin").key]
        self.things = {
            "model": "spare",
            "graph": graph,
            "key": operator.create_key(role="inference").id,
            "receipt": operator.infer("affine", {"x": [[1, 2, 3, 4]]}).request_id,
            "job": self.http.post("/api/jobs/v2/models/affine/infer", json=ONE_ROW).json()["id"],
        }

    def send(self, route, method, url, key, headers=(), **content):
        """`route` names the request in a find. One is kept for each route and kind of failure."""
        headers = {**dict(headers), "Authorization": f"Bearer {key}"}
        try:
            request = self.http.build_request(
                method, url, headers=headers, timeout=_LONGEST_SECONDS, **content
            )
        except (httpx.InvalidURL, UnicodeError):
            return  # HTTP cannot carry it.
        assert request.url.netloc == self.http.base_url.netloc
        body = request.read()
        try:
            response = self.http.send(request)
        except httpx.LocalProtocolError:
            return
        except httpx.TransportError as error:
            fault = type(error).__name__
        else:
            self.statuses[response.status_code] += 1
            if not (fault := _fault(response)):
                return
        shown = f"{method} {request.url.raw_path.decode():.300} {body!r:.700}"
        self.finds.setdefault((route, fault[:30]), f"{fault}: {shown}")

    def workers(self):
        named = (process for process in self.platform.processes() if "Replica" in process.name())
        return {self.platform.pid, *(process.pid for process in named)}

    def look_for_damage(self, before):
        if dead := before - self.workers():
            self.finds["crash"] = f"The processes {sorted(dead)} have died."
        elif mismatches := self.platform.json("billing", "audit")["mismatch_count"]:
            self.finds["audit"] = f"The billing audit has {mismatches} mismatches."


def _fault(response):
    if response.status_code >= 500 or re.search(rb'data: {.*"server_error"', response.content):
        return f"{response.status_code} {response.text[-250:]}"
    if response.status_code >= 400 and not response.text.startswith('{"error"'):
        return f"{response.status_code} with no message: {response.text:.100}"
    return None
