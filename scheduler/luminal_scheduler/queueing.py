"""What waits for an executor, and which of it runs next. No clock, no I/O."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from luminal.ir.batching import Batching
from luminal.ir.dtypes import Array


@dataclass(frozen=True)
class Runnable:
    """An artifact, and how its requests may be merged."""

    org_id: int
    artifact: str
    batching: Batching | None = None
    batch_work: int = 1
    """No request joins a batch that it would take past this much work."""


@dataclass(eq=False)
class Entry:
    """A request, or one part of a large one."""

    runnable: Runnable
    inputs: Mapping[str, Array]
    sizes: Mapping[str, int]
    queued_ns: int
    reply_bytes: int = 0
    crashes: int = 0

    @cached_property
    def work(self) -> int:
        batching = self.runnable.batching
        return max(batching.work(self.sizes), 1) if batching else 1

    @cached_property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.inputs.values()) + self.reply_bytes

    @cached_property
    def kind(self) -> Hashable:
        """Entries may share a batch only if their kinds are equal."""
        batching = self.runnable.batching
        if batching is None or self.crashes:  # What may have crashed an executor goes alone.
            return self
        return self.runnable.artifact, batching.key(self.sizes)

    def crashed(self) -> None:
        self.crashes += 1
        vars(self).pop("kind", None)


@dataclass
class _Lane:
    entries: deque[Entry] = field(default_factory=deque)
    nbytes: int = 0


class FairQueue:
    """A bounded lane per organisation. The one that has used the least device time goes next.

    Idling earns no credit: an organisation that comes back starts level with the one served last.
    """

    def __init__(self, max_requests: int, max_bytes: int, max_batch_size: int) -> None:
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self._max_batch_size = max_batch_size
        self._lanes: dict[int, _Lane] = {}
        self._used_ns: dict[int, int] = {}
        self._level_ns = 0

    def __len__(self) -> int:
        return sum(len(lane.entries) for lane in self._lanes.values())

    def waiting(self, org_id: int) -> int:
        return len(self._lanes[org_id].entries) if org_id in self._lanes else 0

    def has_room(self, org_id: int) -> bool:
        lane = self._lanes.get(org_id)
        return not lane or (
            len(lane.entries) < self._max_requests and lane.nbytes < self._max_bytes
        )

    def put(self, entry: Entry, *, first: bool = False) -> None:
        org_id = entry.runnable.org_id
        lane = self._lanes.setdefault(org_id, _Lane())
        (lane.entries.appendleft if first else lane.entries.append)(entry)
        lane.nbytes += entry.nbytes
        self._used_ns[org_id] = max(self._used_ns.get(org_id, 0), self._level_ns)

    def take(self) -> list[Entry]:
        """The next batch: a lane's oldest entry, and those that may run with it."""
        if not self._lanes:
            return []
        org_id = min(self._lanes, key=self._used_ns.__getitem__)
        self._level_ns = self._used_ns[org_id]
        batch = _gather(self._lanes[org_id].entries, self._max_batch_size)
        self._remove(org_id, batch)
        return batch

    def withdraw(self, entry: Entry) -> None:
        """Unless it has been taken already."""
        org_id = entry.runnable.org_id
        if org_id in self._lanes and entry in self._lanes[org_id].entries:
            self._remove(org_id, [entry])

    def account(self, org_id: int, device_ns: int) -> None:
        self._used_ns[org_id] += device_ns

    def expire(self, queued_before_ns: int) -> list[Entry]:
        expired = []
        for org_id, lane in list(self._lanes.items()):
            late = [entry for entry in lane.entries if entry.queued_ns < queued_before_ns]
            self._remove(org_id, late)
            expired += late
        return expired

    def _remove(self, org_id: int, entries: Sequence[Entry]) -> None:
        lane, gone = self._lanes[org_id], set(entries)
        lane.entries = deque(entry for entry in lane.entries if entry not in gone)
        lane.nbytes -= sum(entry.nbytes for entry in entries)
        if not lane.entries:
            del self._lanes[org_id]


def _gather(entries: Iterable[Entry], most: int) -> list[Entry]:
    oldest, *others = entries
    batch, batching = [oldest], oldest.runnable.batching
    room = oldest.runnable.batch_work - oldest.work
    for entry in others:
        if room <= 0 or len(batch) == most:
            break
        if entry.work <= room and entry.kind == oldest.kind:
            batch.append(entry)
            room -= entry.work
    while batching and len(batch) > 1 and not batching.fits([entry.sizes for entry in batch]):
        batch.pop()
    return batch
