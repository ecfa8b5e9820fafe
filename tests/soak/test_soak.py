"""Mixed traffic for a long time leaves nothing behind. `make test-soak` prints what it saw."""

import os
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from statistics import median

import psutil
import pytest

from tests.benchmarks.memory import anonymous
from tests.e2e import graphs
from tests.platforms import MINILM, SMOL, Platform, eventually
from tests.soak.customer import Customer

SECONDS = 60 * float(os.environ.get("SOAK_MINUTES", "20"))
SAMPLES = 40
CONTEXT, BYTES_PER_TOKEN = 1024, 46_080  # The chat model's cache holds one context and no more.
MODELS = {"chat": SMOL, "minilm": MINILM, "whisper": "openai/whisper-tiny"}


@pytest.mark.long
@pytest.mark.timeout(SECONDS + 1800)
def test_mixed_traffic_leaks_nothing_and_is_billed_exactly(tmp_path):
    platform = Platform(tmp_path, garbage_seconds=10, max_cache_bytes=CONTEXT * BYTES_PER_TOKEN)
    with platform.running(), platform.client() as client, platform.http() as http:
        for name, source in MODELS.items():
            client.deploy(f"hf:{source}", name, budget=0)
        client.deploy(graphs.lookup(), "lookup", budget=0)
        customer = Customer(platform, client, http)
        for habit, _ in customer.habits()[:-1]:
            habit()
        fill_the_cache(http)
        kept, lasting = files(platform), set(serving(platform))
        descriptors = sum(process.num_fds() for process in lasting)

        memory = run(customer, lambda: sum(map(anonymous, lasting)) / 1e6)
        print(f"\n{dict(customer.done)}\nMB: {' '.join(f'{each:.0f}' for each in memory)}")

        eventually(lambda: not client.fleet().pools[0].streams)
        assert client.receipt(fill_the_cache(http)).load_ns == 0
        eventually(lambda: files(platform) == kept)
        assert len(list(tmp_path.glob("store/jobs/*"))) == customer.done["submit_a_job"] + 1
        assert set(serving(platform)) == lasting
        eventually(lambda: len(platform.processes()) <= len(lasting) + 2)  # Ray keeps idle workers.
        eventually(lambda: sum(process.num_fds() for process in lasting) <= descriptors + 40)
        second, _, last = (median(memory[n * SAMPLES // 4 :][: SAMPLES // 4]) for n in (1, 2, 3))
        assert last <= 1.02 * second

        audit, receipts = platform.json("billing", "audit"), client.requests(limit=1000)
        while page := client.requests(limit=1000, before=receipts[-1].id):
            receipts += page
        print(f"{audit['receipts']:,} receipts, {audit['mismatch_count']} mismatches")
        assert (audit["receipts"], audit["mismatch_count"]) == (len(receipts), 0)
        assert customer.answered <= {each.id for each in receipts if each.charge_nanousd}
    assert platform.processes() == []
    assert "Traceback" not in (tmp_path / "logs" / "platform.log").read_text()


def run(customer, sample):
    stop, samples = threading.Event(), []

    def keep(habit, rest):
        while not stop.wait(rest):
            habit()
            customer.done[habit.__name__] += 1

    with ThreadPoolExecutor(len(habits := customer.habits())) as threads:
        running = [threads.submit(keep, *each) for each in habits]
        try:
            for _ in range(SAMPLES):
                for failed in wait(running, SECONDS / SAMPLES, FIRST_EXCEPTION).done:
                    failed.result()
                samples.append(sample())
        finally:
            stop.set()
    return samples


def fill_the_cache(http):
    """It needs every page, so one that has leaked would keep it from an answer."""
    body = {"model": "chat", "prompt": [7] * (CONTEXT - 4), "max_tokens": 4, "ignore_eos": True}
    reply = http.post("/v1/completions", json=body).raise_for_status()
    assert reply.json()["usage"]["total_tokens"] == CONTEXT
    return reply.headers["x-request-id"]


def files(platform):
    """But for the results of jobs, which are kept for a day."""
    folders = (platform.home / name for name in ("store", "cache", "scratch", "run"))
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {path for path in paths if path.is_file() and path.parent.name != "jobs"}


def serving(platform):
    """All but the workers that Ray starts and ends as it sees fit."""
    for process in platform.processes():
        with suppress(psutil.Error):
            if not process.cmdline()[0].startswith(("ray::IDLE", "ray::compile_task")):
                yield process
