"""Which plan a call takes, and the larger sizes whose graph it shares with its neighbours."""

import math
from bisect import bisect_right
from itertools import pairwise
from typing import TypeAlias

from luminal_executors.cuda.manifest import Manifest

Sizes: TypeAlias = tuple[int, ...]

_STEPS_PER_DOUBLING = 4


class Buckets:
    def __init__(self, manifest: Manifest) -> None:
        self._deciding = deciding = manifest["deciding"]
        scales = (math.prod(plan["tuned"][:deciding]) for plan in manifest["plans"])
        self._midways = [math.sqrt(small * large) for small, large in pairwise(scales)]
        # The other sizes of a chat step vary apart from its tokens, and would multiply its graphs.
        self._grids = [
            (_STEPS_PER_DOUBLING if number < deciding else 1, size["high"])
            for number, size in enumerate(manifest["signature"]["sizes"])
        ]

    def plan(self, sizes: Sizes) -> int:
        return bisect_right(self._midways, math.prod(sizes[: self._deciding]))

    def largest(self, sizes: Sizes) -> Sizes:
        """The largest sizes of their bucket."""
        pairs = zip(sizes, self._grids, strict=True)
        return tuple(min(_round_up(size, steps), high) for size, (steps, high) in pairs)


def named(sizes: Sizes) -> dict[str, int]:
    return {f"d{number}": size for number, size in enumerate(sizes)}


def _round_up(size: int, steps: int) -> int:
    """With four steps: 1 to 8, 10, 12, 14, 16, 20, 24, …"""
    step = max((1 << size.bit_length()) // (2 * steps), 1)
    return size + -size % step
