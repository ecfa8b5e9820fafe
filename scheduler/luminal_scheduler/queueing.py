"""What waits for an executor: a line for each model, within bounds for each organisation."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from luminal.ir.batching import Batching
from luminal.ir.dtypes import Array
from luminal_scheduler.residency import Key


@dataclass(frozen=True)
class Runnable:
    """An artifact, and how its requests may be merged."""

    org_id: int
    artifact: str
    batching: Batching | None = None
    batch_work: int = 1
    """No request joins a batch that it would take past this much work."""

    @cached_property
    def key(self) -> Key:
        return self.org_id, self.artifact


@dataclass(eq=False)
class Entry:
    """A request, or one part of a large one."""

    runnable: Runnable
    inputs: Mapping[str, Array]
    sizes: Mapping[str, int]
    queued_ns: int
    reply_bytes: int = 0
    load_ns: int = 0
    """How much of its wait was for its model to load."""
    crashes: int = 0
    """Executors that died while it ran. After one, it goes alone."""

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
        return batching.key(self.sizes) if batching else None


@dataclass
class Line:
    """One model's entries, oldest first. It exists only while there are some."""

    entries: OrderedDict[Entry, None] = field(default_factory=OrderedDict)
    work: int = 0
    _timings: int = 0
    _best_ns_per_work: float = float("inf")

    @property
    def oldest(self) -> Entry:
        return next(iter(self.entries))

    @property
    def batches(self) -> int:
        """About how many it makes."""
        return min(-(-self.work // self.oldest.runnable.batch_work), len(self.entries))

    @property
    def least_ns(self) -> float:
        """The device time that it needs at the best pace seen. A first run is no guide to that."""
        return self.work * self._best_ns_per_work if self._timings > 1 else 0

    def time(self, work: int, execution_ns: int) -> None:
        self._timings += 1
        self._best_ns_per_work = min(self._best_ns_per_work, execution_ns / work)


@dataclass
class _Tally:
    requests: int = 0
    nbytes: int = 0


class Queue:
    """No clock, no I/O. It keeps nothing about a model or organisation that has nothing waiting."""

    def __init__(self, max_requests: int, max_bytes: int, max_batch_size: int) -> None:
        self.lines: dict[Key, Line] = {}
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self._max_batch_size = max_batch_size
        self._tallies: dict[int, _Tally] = {}

    def __len__(self) -> int:
        return sum(tally.requests for tally in self._tallies.values())

    def waiting(self, org_id: int) -> int:
        return self._tallies[org_id].requests if org_id in self._tallies else 0

    def has_room(self, org_id: int) -> bool:
        tally = self._tallies.get(org_id)
        return not tally or (tally.requests < self._max_requests and tally.nbytes < self._max_bytes)

    def put(self, entry: Entry, *, first: bool = False) -> None:
        key, org_id = entry.runnable.key, entry.runnable.org_id
        line = self.lines.get(key) or self.lines.setdefault(key, Line())
        line.entries[entry] = None
        if first:
            line.entries.move_to_end(entry, last=False)
        line.work += entry.work
        tally = self._tallies.get(org_id) or self._tallies.setdefault(org_id, _Tally())
        tally.requests += 1
        tally.nbytes += entry.nbytes

    def take(self, key: Key) -> list[Entry]:
        """A model's next batch: its oldest entry, and those that may run with it."""
        batch = _gather(self.lines[key].entries, self._max_batch_size)
        for entry in batch:
            self.withdraw(entry)
        return batch

    def take_all(self, key: Key) -> list[Entry]:
        entries = list(self.lines[key].entries) if key in self.lines else []
        for entry in entries:
            self.withdraw(entry)
        return entries

    def withdraw(self, entry: Entry) -> bool:
        """Whether it was still waiting."""
        key, org_id = entry.runnable.key, entry.runnable.org_id
        if not (line := self.lines.get(key)) or entry not in line.entries:
            return False
        del line.entries[entry]
        line.work -= entry.work
        if not line.entries:
            del self.lines[key]
        tally = self._tallies[org_id]
        tally.requests -= 1
        tally.nbytes -= entry.nbytes
        if not tally.requests:
            del self._tallies[org_id]
        return True


def _gather(entries: Iterable[Entry], most: int) -> list[Entry]:
    others = iter(entries)
    batch = [oldest := next(others)]
    batching, room = oldest.runnable.batching, oldest.runnable.batch_work - oldest.work
    if batching is None or oldest.crashes:
        return batch
    for entry in others:
        if room <= 0 or len(batch) == most:
            break
        alike = entry.runnable.batching is not None and entry.kind == oldest.kind
        if alike and entry.work <= room and not entry.crashes:
            batch.append(entry)
            room -= entry.work
    while len(batch) > 1 and not batching.fits([entry.sizes for entry in batch]):
        batch.pop()
    return batch
