"""Dropping, on every machine of a cluster, the cached copies of what has left the store."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from luminal_infra.settings import Settings
from luminal_scheduler.storage import Storage

_PATIENCE_SECONDS = 120


def prune_everywhere(settings: Settings) -> None:
    """A machine that misses its turn has another after the next sweep."""
    task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_prune_here)
    places = [
        NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"]
    ]
    pruning = [task.options(scheduling_strategy=place).remote(settings) for place in places]
    ray.get(pruning, timeout=_PATIENCE_SECONDS)


def _prune_here(settings: Settings) -> None:
    Storage(settings).prune_cache()
