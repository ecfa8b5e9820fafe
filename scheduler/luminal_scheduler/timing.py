"""Timing a new artifact on the pool. That loads it, prices it and sizes its batches."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import median_low

from luminal.errors import InputError, ShapeError
from luminal.ir import dims, samples
from luminal.ir.dtypes import Array
from luminal.ir.program import Program
from luminal_infra.errors import DeviceFullError
from luminal_infra.settings import Settings
from luminal_scheduler.served import ServedGraph

Run = Callable[[Mapping[str, Array]], Awaitable[int]]
"""Runs inputs as a batch of their own, and gives its execution time."""

SMALLEST_FULL_BATCH = 8
"""A slow model is often slow because it reads its weights, which a batch does only once."""

_TYPICAL_TOKENS = 32
_ENOUGH_NS = 200_000_000
_MOST_RUNS = 9


@dataclass(frozen=True)
class Timing:
    """A typical request alone, and as many of them as make a full batch."""

    sizes: dict[str, int]
    alone_ns: int
    batch_size: int
    batch_work: int
    batch_ns: int


def full_batch_size(alone_ns: int, settings: Settings) -> int:
    """A batch cannot be interrupted, so its length is what other customers may have to wait."""
    within_time = int(settings.batch_seconds * 1e9) // max(alone_ns, 1)
    return min(max(within_time, SMALLEST_FULL_BATCH), settings.max_batch_size)


async def measure(graph: ServedGraph, run: Run, settings: Settings) -> Timing | None:
    """None if made-up inputs are refused: for their indices, or for the size of their reply."""
    program, batching = graph.bundle.main, graph.batching
    try:
        sizes = await asyncio.to_thread(samples.fit_sizes, program, _typical(program, graph))
        if not (room := settings.max_reply_bytes // max(graph.reply_bytes(sizes), 1)):
            return None
        inputs = await asyncio.to_thread(samples.sample_inputs, program, sizes)
        await run(inputs)  # This loads the artifact, and warms the caches.
        alone_ns = await median(partial(run, inputs))
        if batching is None:
            return Timing(sizes, alone_ns, 1, 1, alone_ns)
        count = min(full_batch_size(alone_ns, settings), room)
        while count > 1 and not batching.fits([sizes] * count):
            count -= 1
        batch_ns = alone_ns
        while count > 1:
            try:
                batch_ns = await median(partial(run, batching.merge([inputs] * count)))
                break
            except DeviceFullError:
                count //= 2
    except (InputError, ShapeError):
        return None
    return Timing(sizes, alone_ns, count, count * batching.work(sizes), batch_ns)


def _typical(program: Program, graph: ServedGraph) -> dict[str, int]:
    """One row; for text, one sentence. `fit_sizes` keeps any other size small."""
    wanted = {graph.batching.rows.name: 1} if graph.batching else {}
    if (packing := program.packing) is not None:
        for name in dims.names(packing.tokens):
            wanted[name.name] = min(_TYPICAL_TOKENS, packing.longest)
    return wanted


async def median(run: Callable[[], Awaitable[int]]) -> int:
    """Of the times that `run` gives. What is slow runs only once."""
    times = [await run()]
    while sum(times) < _ENOUGH_NS and len(times) < _MOST_RUNS:
        times.append(await run())
    return median_low(times)
