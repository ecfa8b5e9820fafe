"""Llama 3 8B at 8 bits: 8.5 GB of weights, and 128 KiB of float16 cache for each token."""

import pytest

from luminal.client.records import CacheFootprint, Footprint
from luminal_infra.errors import BadRequestError
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DEVICES, Offer
from luminal_scheduler.fitting import fit

GB = 10**9
CACHE = CacheFootprint(context=131072, page_tokens=32, page_bytes=32 * 2**17)
LLAMA = Footprint(weight_bytes=8_500_000_000, cache=CACHE)
CPU = [Offer(DEVICES["cpu"], 1, 1000 * GB)]


@pytest.mark.parametrize(
    ("memory", "most_cache", "asked", "context", "cache_tokens"),
    [
        (80 * GB, None, None, 8192, 16 * 2048),
        (80 * GB, None, 100, 100, 16 * 128),
        (80 * GB, None, 100_000, 100_000, 100_000),
        (12 * GB, None, None, 8192, 26688),
        (9 * GB, None, None, 3808, 3808),
        (80 * GB, 2**27, None, 1024, 1024),
    ],
)
def test_a_cache_holds_sixteen_ordinary_streams_or_what_fits(
    memory, most_cache, asked, context, cache_tokens
):
    settings = Settings(executor_memory_bytes=memory, max_cache_bytes=most_cache)
    given = fit(LLAMA, asked, CPU, settings)["cpu"]
    assert (given.context, given.cache_tokens) == (context, cache_tokens)


@pytest.mark.parametrize(
    ("model", "memory", "asked", "fault"),
    [
        (LLAMA, 8 * GB, None, r"weights take 8\.50 GB, and an executor has 8\.00 GB.*--weights q8"),
        (LLAMA, 12 * GB, 65536, r"needs 8\.59 GB of cache.*3\.50 GB.*--max-context 26688 or less"),
        (LLAMA, 8_501_000_000, None, r"256 tokens needs 33\.6 MB.*Deploy with --weights"),
        (LLAMA, 80 * GB, 131073, "made for 131,072"),
        (Footprint(weight_bytes=1), GB, 100, "is for chat models"),
    ],
)
def test_a_refusal_gives_the_numbers_and_the_fix(model, memory, asked, fault):
    with pytest.raises(BadRequestError, match=fault):
        fit(model, asked, CPU, Settings(executor_memory_bytes=memory))


def on_gpus(asked=None, **gigabytes):
    offers = [Offer(DEVICES[name], 1, size * GB) for name, size in gigabytes.items()]
    given = fit(LLAMA, asked, offers, Settings(gpu_memory_share=0.5, executor_memory_bytes=1))
    return [(allotment.context, allotment.cache_tokens) for allotment in given.values()]


def test_a_gpu_with_memory_to_spare_holds_up_to_64_streams_in_a_quarter_of_it():
    quarter = 10 * GB // 2**22 * 32
    assert on_gpus(b200=180, h100=80, l4=24) == [(8192, 64 * 2048), (8192, quarter), (8192, 26688)]


def test_all_devices_of_a_deploy_have_the_context_of_the_smallest():
    assert on_gpus(b200=180, t4=18) == [(3808, 64 * 2048), (3808, 3808)]
    with pytest.raises(BadRequestError, match=r"device t4\..*--max-context 3808 or less"):
        on_gpus(4096, b200=180, t4=18)
