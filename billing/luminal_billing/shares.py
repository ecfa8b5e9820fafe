"""The arithmetic of a bill. It is all in integers: nanoseconds and nano-dollars."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Batch:
    """One native call, as measured around it."""

    id: str
    size: int
    work: int
    execution_ns: int


@dataclass(frozen=True)
class Share:
    """One request's part in one batch."""

    batch: Batch
    work: int
    execution_ns: int
    queue_ns: int
    load_ns: int


def split(total: int, weights: Sequence[int]) -> list[int]:
    """Parts in proportion to `weights` that add up to `total`, by largest remainder."""
    assert total >= 0 and weights and min(weights) > 0
    whole = sum(weights)
    parts = [total * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda i: -(total * weights[i] % whole))
    for i in by_remainder[: total - sum(parts)]:
        parts[i] += 1
    return parts


def charge(execution_ns: int, nanousd_per_second: int) -> int:
    """The price of some execution time, rounded up to a whole nano-dollar."""
    return -(-execution_ns * nanousd_per_second // 10**9)
