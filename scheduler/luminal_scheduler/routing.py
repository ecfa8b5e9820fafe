"""Sharing a name's requests between its live version and a canary."""

import random
import zlib
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Split(Generic[T]):
    live: T
    canary: T | None = None
    percent: int = 0

    def choose(self, idempotency_key: str | None) -> T:
        """A repeat meets the version that its receipt names, on whichever gateway."""
        if self.canary is None:
            return self.live
        draw = zlib.crc32(idempotency_key.encode()) if idempotency_key else random.getrandbits(32)
        return self.canary if draw % 100 < self.percent else self.live
