"""Which models are kept from the executors, for having crashed or hung them. No I/O."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from luminal_infra.errors import UnavailableError
from luminal_scheduler.residency import Key

MOST_CRASHES = 3
CRASHED = f"its executor died {MOST_CRASHES} times while it ran"


@dataclass(frozen=True)
class Ban:
    reason: str
    until: float


class Quarantine:
    """An executor may die of anything, so it takes several deaths with no success between."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.time) -> None:
        self.bans: dict[Key, Ban] = {}
        self.unshared: dict[Key, Ban] = {}
        """Those of the bans that the other gateways have yet to be told."""
        self._seconds = seconds
        self._clock = clock
        self._strikes: dict[Key, list[float]] = {}

    def refusal(self, key: Key) -> UnavailableError | None:
        if not (ban := self.bans.get(key)) or (left := ban.until - self._clock()) <= 0:
            return None
        return UnavailableError(
            f"The model is quarantined for another {math.ceil(left)} s, because {ban.reason}. "
            "Deploy it again to lift that now, or roll back.",
            code="model_quarantined",
        )

    def check(self, key: Key) -> None:
        if error := self.refusal(key):
            raise error

    def suspect(self, keys: Iterable[Key]) -> list[Key]:
        """These were at work when an executor died. Returns those for which it is once too many."""
        now = self._clock()
        recent = (
            (key, [at for at in times if now - at < self._seconds])
            for key, times in self._strikes.items()
        )
        self._strikes = {key: times for key, times in recent if times}
        for key in keys:
            self._strikes.setdefault(key, []).append(now)
        return [key for key, times in self._strikes.items() if len(times) >= MOST_CRASHES]

    def has_strike(self, key: Key) -> bool:
        return key in self._strikes

    def acquit(self, key: Key) -> None:
        self._strikes.pop(key, None)

    def ban(self, key: Key, reason: str) -> None:
        self.acquit(key)
        self.bans[key] = self.unshared[key] = Ban(reason, self._clock() + self._seconds)

    def adopt(self, told: Mapping[Key, Ban], shared: Mapping[Key, Ban]) -> None:
        """Take all gateways' bans that nobody has lifted, as they are after `told` was shared."""
        self.unshared = {key: ban for key, ban in self.unshared.items() if told.get(key) is not ban}
        self.bans = {**shared, **self.unshared}
