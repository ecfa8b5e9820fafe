"""A graph that the platform can serve, with the proof that its requests may share a batch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from luminal import lmg
from luminal.bundle import Bundle, GeneratingTask, TranscriptionTask
from luminal.client.records import Allotment
from luminal.errors import UnsupportedError
from luminal.ir import dims, independence, work
from luminal.ir.batching import Batching
from luminal.ir.dims import Dim
from luminal_executors.generation import Limits


@dataclass(frozen=True, eq=False)
class ServedGraph:
    bundle: Bundle
    batching: Batching | None
    not_batched_because: str | None
    operations: Dim = 0
    """Of one call. A step of generation has none here, since its engine bounds it."""

    def limits(self, allotment: Allotment) -> Limits:
        task, paging = self.bundle.task, self.bundle.main.paging
        assert isinstance(task, GeneratingTask) and paging is not None
        return Limits(
            task.vocabulary,
            allotment.context,
            allotment.cache_pages,
            paging.page_tokens,
            source_pages=paging.source_pages,
            window_samples=task.window_samples if isinstance(task, TranscriptionTask) else 0,
        )

    def reply_bytes(self, sizes: Mapping[str, int]) -> int:
        return sum(
            math.prod(dims.evaluate(size, sizes) for size in node.shape) * node.dtype.itemsize
            for node in self.bundle.main.outputs.values()
        )


def read_servable(file: Path) -> ServedGraph:
    bundle = lmg.read(file)
    if isinstance(bundle.task, GeneratingTask):  # Its state is a cache, and the engine batches.
        return ServedGraph(bundle, None, None)
    if states := list(bundle.main.states):
        raise UnsupportedError(
            f"The graph keeps state between calls ({', '.join(states)}), but any executor may "
            "answer any request. Make each state an input and an output, or use lm.compile."
        )
    proof, operations = independence.prove(bundle.main), work.operations(bundle.main)
    if isinstance(proof, Batching):
        return ServedGraph(bundle, proof, None, operations)
    return ServedGraph(bundle, None, proof.reason, operations)
