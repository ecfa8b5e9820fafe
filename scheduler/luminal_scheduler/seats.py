"""One executor, as one gateway sees it when it decides. No clock, no I/O."""

from collections import Counter
from dataclasses import dataclass, field

from luminal_scheduler.queueing import Entry
from luminal_scheduler.residency import Key

STREAMS_PER_SEAT = 32
"""So many fill an executor: more would make each step slower for all of them."""

# More loads than these would evict each other's models before those have run.
_LOADS, _LOADS_PER_ORG = 8, 3


class Fairness:
    """The device time that each organisation has had since the executor was last idle.

    Idling earns no credit: an organisation that comes back starts level with the one served last.
    """

    def __init__(self) -> None:
        self._used_ns: dict[int, int] = {}
        self._level_ns = 0

    def used_ns(self, org_id: int) -> int:
        return max(self._used_ns.get(org_id, 0), self._level_ns)

    def account(self, org_id: int, device_ns: int) -> None:
        self._level_ns = self.used_ns(org_id)
        self._used_ns = {org: ns for org, ns in self._used_ns.items() if ns > self._level_ns}
        self._used_ns[org_id] = self._level_ns + device_ns

    def forget(self) -> None:
        self._used_ns.clear()


@dataclass(eq=False)
class Seat:
    name: str
    held: dict[Key, None] = field(default_factory=dict)
    presumed: set[Key] = field(default_factory=set)
    """Those of them that it has yet to report, and that a stream is to load."""
    version: int = -1
    """Of the executor's last report of what it holds."""
    free_bytes: int = 0
    batch: list[Entry] | None = None
    loading: set[Key] = field(default_factory=set)
    unused: set[Key] = field(default_factory=set)
    """Loaded for requests that still wait for their turn."""
    streams: Counter[Key] = field(default_factory=Counter)
    fairness: Fairness = field(default_factory=Fairness)
    started_ns: int = 0
    """Of its batch."""
    worked_ns: int = 0

    @property
    def occupied(self) -> bool:
        return bool(self.batch or self.loading or self.streams)

    @property
    def burden(self) -> tuple[int, ...]:
        """The lower, the better a place for one more model."""
        return self.streams.total(), bool(self.batch), len(self.loading), -self.free_bytes

    def can_load(self, key: Key) -> bool:
        pending = [*self.loading, *self.unused]
        return (
            key not in self.loading
            and len(pending) < _LOADS
            and sum(org_id == key[0] for org_id, _ in pending) < _LOADS_PER_ORG
        )

    def busy_ns(self, now_ns: int) -> int:
        """All the time that it has spent on batches."""
        return self.worked_ns + (now_ns - self.started_ns if self.batch else 0)
