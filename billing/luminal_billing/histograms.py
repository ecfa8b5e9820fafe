"""Latencies in buckets, so that those of any periods can be added up.

A bucket is at most a tenth wider than its lower bound, so its middle is within 5% of all that is
in it. A histogram lists only the buckets in use, in order, each as one word: phase, bucket, count.
"""

import sys
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from luminal.client.billing import Latency, Percentiles

assert sys.byteorder == "little", "The words are stored as they lie in memory."

_PHASES = ("queue", "load", "execution", "total")
_COUNT_BITS = 48
_COUNT = (1 << _COUNT_BITS) - 1
_BOUNDS = [0]
while _BOUNDS[-1] < 2**65:
    _BOUNDS.append(max(_BOUNDS[-1] + 1, _BOUNDS[-1] * 11 // 10))


class Histogram:
    __slots__ = ("_words",)

    def __init__(self, stored: bytes = b"") -> None:
        self._words = array("Q", stored)

    def observe(self, queue_ns: int, load_ns: int, execution_ns: int) -> None:
        times = (queue_ns, load_ns, execution_ns, queue_ns + load_ns + execution_ns)
        self._add(
            (phase * len(_BOUNDS) + bisect_right(_BOUNDS, ns, lo=1) - 1) << _COUNT_BITS | 1
            for phase, ns in enumerate(times)
        )

    def absorb(self, other: "Histogram") -> None:
        if self._words:
            self._add(other._words)
        else:
            self._words.extend(other._words)

    def __bytes__(self) -> bytes:
        return self._words.tobytes()

    def _add(self, new: Iterable[int]) -> None:
        words = self._words
        for word in new:
            at = bisect_left(words, word & ~_COUNT)
            if at < len(words) and words[at] ^ word <= _COUNT:
                words[at] += word & _COUNT
            else:
                words.insert(at, word)


def summed(stored: Sequence[bytes]) -> NDArray[np.int64]:
    """The count of each phase's every bucket."""
    words = np.frombuffer(b"".join(stored), np.int64)
    counts = np.zeros(len(_PHASES) * len(_BOUNDS), np.int64)
    np.add.at(counts, words >> _COUNT_BITS, words & _COUNT)
    return counts.reshape(len(_PHASES), -1)


def latency(counts: NDArray[np.int64]) -> Latency | None:
    if not counts.any():
        return None
    return Latency(**dict(zip(_PHASES, map(_percentiles, counts.cumsum(axis=1)), strict=True)))


def _percentiles(below: NDArray[np.int64]) -> Percentiles:
    ranks = [-(-int(below[-1]) * percent // 100) for percent in (50, 95, 99)]
    p50, p95, p99 = ((_BOUNDS[at] + _BOUNDS[at + 1]) // 2 for at in below.searchsorted(ranks))
    return Percentiles(p50=p50, p95=p95, p99=p99)
