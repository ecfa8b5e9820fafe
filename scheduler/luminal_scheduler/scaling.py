"""How many executors a pool should have, and which of them go. No I/O."""

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from luminal_scheduler.placement import Placement
from luminal_scheduler.seats import STREAMS_PER_SEAT, Seat

_TARGET_USE = 0.7
_LATE_BATCHES_PER_EXECUTOR = 10
_GROW_AFTER_SECONDS = 1.0
_WINDOW_NS = 3 * 10**9
"""Longer than a report takes to be replaced and read, so that the leader misses no request."""


@dataclass(frozen=True)
class Demand:
    """What a gateway asks of one pool."""

    busy: Mapping[str, float] = field(default_factory=dict)
    """By executor, the share of its time."""
    late: float = 0
    """Batches that have waited for longer than one takes, and full seats' worth of streams."""
    waiting: bool = False
    """Whether anything waits for an executor."""

    @classmethod
    def of_all(cls, demands: Collection["Demand"]) -> "Demand":
        """Gateways that share an executor also wait for each other, so their times overlap."""
        busy: dict[str, float] = {}
        for demand in demands:
            for name, share in demand.busy.items():
                busy[name] = min(busy.get(name, 0) + share, 1)
        return cls(busy, sum(d.late for d in demands), any(d.waiting for d in demands))


class Gauge:
    """Reads a gateway's demand from its placement, over the last few seconds."""

    def __init__(self, placement: Placement, clock: Callable[[], int]) -> None:
        self._placement = placement
        self._clock = clock
        self._readings = deque[tuple[int, Mapping[Seat, int]]]([(clock(), {})])
        self._streams = deque[Counter[Seat]]([Counter()])

    def read(self, others_waiting: bool = False) -> Demand:
        placement, now_ns = self._placement, self._clock()
        while len(self._readings) > 1 and now_ns - self._readings[1][0] >= _WINDOW_NS:
            self._readings.popleft()
            self._streams.popleft()
        then_ns, before = self._readings[0]
        worked = {seat: seat.busy_ns(now_ns) for seat in placement.seats}
        streams = Counter({seat: seat.streams.total() for seat in worked if seat.streams})
        self._readings.append((now_ns, worked))
        self._streams.append(streams)
        busy = {}
        for seat, ns in worked.items():
            share = (ns - before.get(seat, 0)) / max(now_ns - then_ns, 1)
            if share := share + max(each[seat] for each in self._streams) / STREAMS_PER_SEAT:
                busy[seat.name] = min(math.ceil(share * 1000) / 1000, 1)
        lines = placement.queue.lines
        late = sum(
            lines[key].batches
            for key in placement.late()
            if placement.copies(key) or not placement.is_loading(key)
        )
        crowded = sum(max(count / STREAMS_PER_SEAT - 1, 0) for count in streams.values())
        return Demand(busy, late + crowded, others_waiting or bool(lines))


class Sizer:
    """Grows soon after work starts to queue, and shrinks to the most needed in `idle_seconds`."""

    def __init__(self, size: int, idle_seconds: float, clock: Callable[[], float]) -> None:
        self._idle_seconds = idle_seconds
        self._clock = clock
        self._peaks = deque([(clock(), size)])
        """When each need was last seen. The needs fall from first to last."""
        self._on_time_at = clock()

    def size(self, demand: Demand, running: int, least: int, most: int) -> int:
        now, use = self._clock(), sum(demand.busy.values()) / _TARGET_USE
        if not demand.late:
            self._on_time_at = now
        if now - self._on_time_at >= _GROW_AFTER_SECONDS:
            # Executors that are still starting do not count, so a slow machine is asked for once.
            need = min(math.ceil(use + demand.late / _LATE_BATCHES_PER_EXECUTOR), 2 * running)
        else:
            need = min(math.ceil(use), running)
        need = min(max(need, int(demand.waiting)), most)
        while self._peaks and self._peaks[-1][1] <= need:
            self._peaks.pop()
        self._peaks.append((now, need))
        while now - self._peaks[0][0] > self._idle_seconds:
            self._peaks.popleft()
        return min(max(self._peaks[0][1], least), most)


def first_to_go(
    names: Iterable[str], running: Collection[str], lasting: Collection[str], demand: Demand
) -> list[str]:
    """Those not yet started, then the least busy. Last, those whose machine would stay anyway."""
    return sorted(names, key=lambda n: (n in running, n in lasting, demand.busy.get(n, 0)))
