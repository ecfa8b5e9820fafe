"""The arithmetic of a bill. It is all in integers: nanoseconds and nano-dollars."""

from collections.abc import Sequence
from dataclasses import dataclass, fields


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


@dataclass(slots=True)
class Spent:
    """What one request for generated text has used, over all of its steps."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    queue_ns: int = 0
    load_ns: int = 0
    execution_ns: int = 0
    waived_ns: int = 0
    work: int = 0
    steps: int = 0
    batch_size: int = 0
    batch_work: int = 0
    batch_execution_ns: int = 0
    first_step_ns: int = 0

    def then(self, later: "Spent") -> "Spent":
        """Of a request that took a second stream after its first."""
        both = Spent(*(getattr(self, x.name) + getattr(later, x.name) for x in fields(self)))
        both.batch_size = max(self.batch_size, later.batch_size)
        both.first_step_ns = self.first_step_ns
        return both


def share_step(execution_ns: int, requests: Sequence[tuple[Spent, int, int]]) -> None:
    """Split a step by tokens. Each request comes with its tokens, and how many of them it redid.

    Those were lost when the platform ran out of pages, so their part is waived.
    """
    works = [work for _, work, _ in requests]
    total = sum(works)
    for (spent, work, redone), share in zip(requests, split(execution_ns, works), strict=True):
        waived = share * redone // work
        spent.execution_ns += share - waived
        spent.waived_ns += waived
        spent.work += work - redone
        spent.first_step_ns += 0 if spent.steps else share
        spent.steps += 1
        spent.batch_size = max(spent.batch_size, len(requests))
        spent.batch_work += total
        spent.batch_execution_ns += execution_ns


def split(total: int, weights: Sequence[int]) -> list[int]:
    """Parts in proportion to `weights` that add up to `total`, by largest remainder."""
    assert total >= 0 and weights and min(weights) > 0
    if len(weights) == 1:
        return [total]
    whole = sum(weights)
    parts = [total * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda i: -(total * weights[i] % whole))
    for i in by_remainder[: total - sum(parts)]:
        parts[i] += 1
    return parts


def charge(execution_ns: int, nanousd_per_second: int) -> int:
    """The price of some execution time, rounded up to a whole nano-dollar."""
    return -(-execution_ns * nanousd_per_second // 10**9)
