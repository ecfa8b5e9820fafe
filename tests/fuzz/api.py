"""The HTTP API, by schemathesis from `/openapi.json`, and by hostile changes to good requests."""

import json
import random
import time
from collections import Counter
from urllib.parse import quote

import hypothesis
import schemathesis
from hypothesis import strategies
from schemathesis import GenerationMode

from tests.fuzz import hostile
from tests.fuzz.sites import MODELS, site

_EXAMPLES = 4
"""For each operation and mode, before the next has its turn."""


def fuzz_api(folder, seconds):
    """What it did, and its finds. Each half goes over all of the routes at least once."""
    rng = random.Random()
    with site(folder) as place:
        described = place.http.get("/openapi.json").json()
        operations = [
            x.ok() for x in schemathesis.openapi.from_dict(described).get_all_operations()
        ]
        # Caps, quotas and deletions would turn later requests away before they get far.
        last = [x for x in operations if _obstructs(x.method.upper(), x.path)]
        first = [x for x in operations if x not in last]
        for _ in _rounds(seconds / 2):
            hostile.send_some(place, described, rng, lambda *route: not _obstructs(*route))
        by_hand = place.statuses.total()
        for _ in _rounds(seconds / 2):
            for operation in first:
                _generate(place, operation, rng)
        by_hand -= place.statuses.total()
        for _ in range(3):
            hostile.send_some(place, described, rng, _obstructs)
        by_hand += place.statuses.total()
        for operation in last:
            _generate(place, operation, rng)
        for path, methods in described["paths"].items():  # What was stored must still be shown.
            if "get" in methods and "{" not in path:
                place.send(path, "GET", path, place.keys[0])
    statuses = ", ".join(f"{n:,} × {status}" for status, n in Counter(place.statuses).most_common())
    total = place.statuses.total()
    done = f"{total:,} requests, {total - by_hand:,} from schemathesis ({statuses})"
    return done, list(place.finds.values())


def _rounds(seconds):
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        yield


def _obstructs(method, path):
    return method == "DELETE" or (method == "POST" and path in ("/api/caps", "/api/quota"))


def _generate(place, operation, rng):
    modes = strategies.one_of(operation.as_strategy(generation_mode=x) for x in GenerationMode)

    @hypothesis.seed(rng.getrandbits(64))
    @hypothesis.settings(
        max_examples=_EXAMPLES * (8 if operation.body else 2),
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(modes)
    def send(case):
        _send(place, case, rng)

    send()


def _send(place, case, rng):
    """Most names and ids are replaced with real ones."""
    real = hostile.real_values(place) | {"model": MODELS.get(case.path, "affine")}

    def known(fields):
        return {k: real[k] if k in real and rng.random() < 0.8 else v for k, v in fields.items()}

    path, query = case.path, known(case.query) if isinstance(case.query, dict) else {}
    for name, value in known(case.path_parameters or {}).items():
        path = path.replace(f"{{{name}}}", quote(str(value), safe="%/", errors="replace"))
    body, headers = known(case.body) if isinstance(case.body, dict) else case.body, {}
    if case.media_type == "multipart/form-data" and isinstance(body, dict):
        parts = {k: (None, v if isinstance(v, bytes) else ascii(v)) for k, v in body.items()}
        content = {"files": parts}
    elif case.media_type:
        headers["Content-Type"] = case.media_type
        content = {"content": body if isinstance(body, bytes) else json.dumps(body, default=repr)}
    else:
        content = {}
    key, label = rng.choice(place.keys), case.operation.label
    place.send(label, case.method, path, key, headers, params=query, **content)
