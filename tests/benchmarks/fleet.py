"""Many models and many customers on one executor: memory over time, and fairness under a flood."""

import asyncio
import itertools
import statistics
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks import catalogue, memory, table
from tests.benchmarks.callers import Target, for_a_while, once, percentile
from tests.benchmarks.serverless import PATH, body, sentences
from tests.platforms import MINILM, Platform

MODEL_BYTES = catalogue.WEIGHTS.nbytes
X = np.linspace(-1, 1, catalogue.WIDTH, dtype=np.float32)
TENSOR = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, len(X)], "data": X.tolist()}]}


def run(models, minutes):
    """With memory for a tenth of the models, whose popularity follows Zipf's law."""
    with tempfile.TemporaryDirectory() as home:
        catalogue.install(Path(home), models)
        room = int(MODEL_BYTES * 1.05 * models / 10)
        with Platform(Path(home), executor_memory_bytes=room).running() as platform:
            with platform.client() as client:
                for number in range(models):
                    y = client.infer(f"m{number}", {"x": X[None]})["y"][0]
                    np.testing.assert_allclose(y, catalogue.expected(number, X), 1e-3, 1e-2)
            asyncio.run(skewed(platform, models, minutes))


def fairness():
    with tempfile.TemporaryDirectory() as home, Platform(Path(home)).running() as platform:
        asyncio.run(flood(platform))


async def skewed(platform, models, minutes):
    odds, rng = 1 / np.arange(1, models + 1), np.random.default_rng(0)
    numbers = itertools.cycle(rng.choice(models, 100_000, p=odds / odds.sum()))
    requests = ((f"/v2/models/m{number}/infer", TENSOR) for number in numbers)
    print(f"{models} models of {MODEL_BYTES / 1e6:.1f} MB, memory for {models // 10}, 8 clients\n")
    table.heading("Minute", "Requests/s", "Cold", "Median, ms", "p99, ms", "Resident MB")
    for minute in range(1, minutes + 1):
        replies = await for_a_while(Target.of(platform), requests, 8, 60)
        cold = statistics.mean(reply.timing["load"] > 0 for reply in replies)
        times = percentile(replies, 50), percentile(replies, 99)
        resident = sum(map(memory.resident, platform.processes())) / 1e6
        table.row(str(minute), f"{len(replies) / 60:.0f}", f"{cold:.0%}", *times, resident)


async def flood(platform):
    deploy = "deploy", f"hf:{MINILM}", "--name", "minilm", "--budget", 0
    platform.json("orgs", "create", "quiet")
    key = platform.json("keys", "create", "--org", "quiet")["key"]
    platform.json(*deploy)
    platform.json(*deploy, LUMINAL_API_KEY=key)
    loud, quiet, short = Target.of(platform), Target.of(platform, key), body("A short text.")
    await once(quiet, PATH, short)

    def trickle():
        return for_a_while(quiet, itertools.repeat((PATH, short)), 1, 20, pause=0.037)

    texts = ((PATH, body(text)) for text in itertools.cycle(sentences()))
    alone = await trickle()
    beside, _ = await asyncio.gather(trickle(), for_a_while(loud, texts, 256, 20))
    with platform.client() as client:
        batches = [receipt.batch_execution_ns / 1e6 for receipt in client.requests(limit=1000)]
    table.heading("One organisation's latency, ms", "Median", "p99")
    table.row("Alone", percentile(alone, 50), percentile(alone, 99))
    table.row("While another has 256 clients", percentile(beside, 50), percentile(beside, 99))
    table.row("A batch of that other's", *map(float, np.percentile(batches, [50, 99])))
