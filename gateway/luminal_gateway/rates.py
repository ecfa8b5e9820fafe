"""How often each key may call models. Every gateway keeps its own share, in memory."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from luminal_infra.errors import OverloadedError

_SECONDS = {"s": 1, "min": 60, "h": 3600}


@dataclass(frozen=True)
class RateLimit:
    requests: int
    period: str

    @classmethod
    def parse(cls, text: str) -> Self:
        requests, period = text.split("/")
        return cls(int(requests), period)

    @property
    def per_second(self) -> float:
        return self.requests / _SECONDS[self.period]

    def __str__(self) -> str:
        return f"{self.requests}/{self.period}"


class Buckets:
    """A key's bucket holds one period's requests, and fills evenly."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._levels: dict[str, tuple[float, float]] = {}

    def take(self, key_id: str, limit: RateLimit, gateways: int) -> None:
        """A request that is refused takes nothing."""
        now, flow = self._clock(), limit.per_second / gateways
        capacity = max(limit.requests / gateways, 1)
        level, then = self._levels.get(key_id, (capacity, now))
        level = min(level + (now - then) * flow, capacity)
        if level < 1:
            wait = math.ceil(round((1 - level) / flow, 6)) or 1
            raise OverloadedError(
                f"This key may make {limit} requests. Retry in {wait} s, or ask for a key with a "
                "higher --rate.",
                retry_after=wait,
            )
        self._levels[key_id] = level - 1, now
