"""What the platform adds to a model's own time: `python -m tests.benchmarks.serving`."""

import http.client
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from tests.e2e import graphs
from tests.platforms import MINILM, Platform

SECONDS = 4
SENTENCE = "The quick brown fox jumps over the lazy dog again and again today."
TENSOR = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}
TEXT = {"model": "minilm", "input": SENTENCE, "encoding_format": "base64"}
CASES = [
    ("a 1×4 tensor", "/v2/models/affine/infer", TENSOR, 1),
    ("MiniLM, 16 tokens", "/v1/embeddings", TEXT, 1),
    ("a 1×4 tensor", "/v2/models/affine/infer", TENSOR, 32),
    ("MiniLM, 16 tokens", "/v1/embeddings", TEXT, 32),
]


@contextmanager
def timed(title: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{title}: {time.perf_counter() - start:.1f} s", flush=True)


def call_for_a_while(platform: Platform, path: str, body: object) -> list[tuple[float, float]]:
    """Each request's latency and execution time in milliseconds, over one HTTPS connection."""
    login, content = platform.login, json.dumps(body).encode()
    address, times = login.url.removeprefix("https://"), []
    deadline = time.perf_counter() + SECONDS
    with closing(http.client.HTTPSConnection(address, context=login.ssl_context())) as connection:
        while (start := time.perf_counter()) < deadline:
            connection.request("POST", path, content, {"Authorization": f"Bearer {login.api_key}"})
            response = connection.getresponse()
            reply, latency = response.read(), time.perf_counter() - start
            assert response.status == 200, reply
            times.append((latency * 1e3, float(response.headers["Server-Timing"].split("=")[-1])))
    return times


def measure(platform: Platform) -> None:
    with timed("First deploy of MiniLM from the hub's cache, with --budget 0"):
        platform.json("deploy", f"hf:{MINILM}", "--name", "minilm", "--budget", 0)
    with timed("Deploy of a small graph"), platform.client() as client:
        client.deploy(graphs.affine(), "affine", budget=0)
    print("\n| Request | Clients | Requests/s | Median, ms | p99, ms | Beyond execution, ms |")
    print("|---|---|---|---|---|---|")
    for title, path, body, clients in CASES:
        with ThreadPoolExecutor(clients) as threads:
            calls = [threads.submit(call_for_a_while, platform, path, body) for _ in range(clients)]
        latency, execution = np.array([*itertools.chain(*(call.result() for call in calls))]).T
        beyond = f"{np.median(latency - execution):.2f}" if clients == 1 else ""
        median, slowest = np.percentile(latency, [50, 99])
        rate = len(latency) / SECONDS
        print(f"| {title} | {clients} | {rate:.0f} | {median:.2f} | {slowest:.2f} | {beyond} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        platform = Platform(Path(home))
        try:
            with timed("luminal up"):
                platform.up()
            measure(platform)
        finally:
            platform.json("down")


if __name__ == "__main__":
    main()
