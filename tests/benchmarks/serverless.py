"""MiniLM as a service, beside the stock alternative: cold starts, overhead and throughput."""

import asyncio
import base64
import itertools
import json
import os
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks import stock, table
from tests.benchmarks.callers import Target, for_a_while, once, percentile
from tests.cluster.servers import Seaweed
from tests.platforms import MINILM, Platform

PATH = "/v1/embeddings"
ONE_MINILM = 150_000_000
CLIENTS, SECONDS, ROUNDS = 32, 6, 3
PEER_BATCH_SIZES = (1, 2, 4, 8, 32)


def sentences():
    """Real ones, from a few words to a long paragraph, in a fixed order."""
    text = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())
    found = [x for x in re.split(r"(?<=[.;:]) ", text) if len(x) > 10]
    return np.random.default_rng(0).permutation(found).tolist()


def body(text):
    return {"model": "minilm", "input": text, "encoding_format": "base64"}


def vector(reply):
    return np.frombuffer(base64.b64decode(json.loads(reply.body)["data"][0]["embedding"]), "f4")


def run(budget, threads):
    with tempfile.TemporaryDirectory() as home, Seaweed().running() as s3:
        store = {"store_url": s3.new_store(), "store_endpoint": s3.endpoint}
        executor = {"executor_threads": threads, "executor_memory_bytes": ONE_MINILM}
        platform = Platform(Path(home), **store, **executor)
        platform.environment |= s3.environment
        with platform.running():
            platform.json("deploy", f"hf:{MINILM}", "--name", "minilm", "--budget", budget)
            platform.json("orgs", "create", "other")
            other = platform.json("keys", "create", "--org", "other")["key"]
            deploy = "deploy", f"hf:{MINILM}", "--name", "minilm", "--budget", 0
            with table.timed("luminal deploy --budget 0"):
                platform.json(*deploy, LUMINAL_API_KEY=other)
        with platform.running(), stock.running(threads) as peer:
            asyncio.run(cold_starts(platform, other, peer))
            asyncio.run(warm(Target.of(platform), peer))


async def cold_starts(platform, other, peer):
    """The executor has room for one model, so a call to another organisation's evicts ours."""
    target, short = Target.of(platform), body("The quick brown fox jumps over the lazy dog.")

    async def from_zero():
        peer.scale_to_zero()
        return await once(peer.target, PATH, short)

    async def evicted(*forget):
        await once(target.with_key(other), PATH, short)
        for action in forget:
            action(platform.home / "cache")
        await asyncio.sleep(0.5)
        reply = await once(target, PATH, short)
        assert reply.timing["load"] > 0, "The model was loaded already."
        return reply

    theirs = [await from_zero() for _ in range(ROUNDS)]
    rows = {
        "The first since the platform started": [await once(target, PATH, short)],
        "Evicted, from the page cache": [await evicted() for _ in range(9)],
        "Evicted, from a cold disk": [await evicted(forget_pages) for _ in range(ROUNDS)],
        "Evicted, from S3": [await evicted(forget_artifacts) for _ in range(ROUNDS)],
        "Ray Serve, from zero replicas": theirs,
    }
    table.heading("First request", "ms", "times less than Ray Serve")
    for title, replies in rows.items():
        ms = percentile(replies, 50)
        table.row(title, ms, table.times(percentile(theirs, 50) / ms))


def forget_artifacts(cache):
    shutil.rmtree(cache / "1" / "artifacts")


def forget_pages(cache):
    os.sync()
    for path in filter(Path.is_file, cache.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


async def warm(target, peer):
    texts = sentences()

    async def load(target, clients):
        requests, start = ((PATH, body(text)) for text in itertools.cycle(texts)), time.monotonic()
        replies = await for_a_while(target, requests, clients, SECONDS)
        return len(replies) / (time.monotonic() - start), replies

    def rate(turn):
        return turn[0]

    tried = {}
    for batch_size in PEER_BATCH_SIZES:
        peer.keep_warm(batch_size)
        tried[batch_size] = rate(await load(peer.target, CLIENTS))
    peer.keep_warm(best := max(tried, key=tried.get))
    for text in texts[:5]:
        pair = [vector(await once(side, PATH, body(text))) for side in (target, peer.target)]
        np.testing.assert_allclose(*pair, atol=1e-4)
    print(f"\nRay Serve's requests/s by batch size: { {n: round(x) for n, x in tried.items()} }\n")
    table.heading("", "Clients", "Requests/s", "Median, ms", "p99, ms", "Beyond execution, ms")
    sides = {"Luminal": target, f"Ray Serve, batches of {best}": peer.target}
    for clients in (1, CLIENTS):
        turns = [[await load(side, clients) for side in sides.values()] for _ in range(ROUNDS)]
        for title, own in zip(sides, zip(*turns, strict=True), strict=True):
            per_second, replies = max(own, key=rate)
            beyond = [x.ms - x.timing["exec"] for x in replies if x.timing and clients == 1]
            times = percentile(replies, 50), percentile(replies, 99)
            overhead = statistics.median(beyond) if beyond else ""
            table.row(title, str(clients), f"{per_second:.0f}", *times, overhead)
