"""Where each batch and stream runs, and where each model is loaded. No I/O.

A request costs a look at its model's copies, a free executor a look at the models that it holds
and that have work, and a load a look at a few executors. Nothing walks the pool or all models.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest
from itertools import chain, islice
from operator import attrgetter

from luminal_scheduler.queueing import Entry, Queue
from luminal_scheduler.residency import Holdings, Key
from luminal_scheduler.seats import STREAMS_PER_SEAT, Seat

_SAMPLE = 4
_BATCHES_PER_LOAD = _LOADS_PER_COPY = 4
_BURDEN = attrgetter("burden")


class Placement:
    """It is told what has happened, and calls `run` and `load`, which only start their work.

    A batch only goes to a seat that holds its model, and loads go on beside batches. Between
    calls, no idle seat holds a model that has requests waiting.
    """

    def __init__(
        self,
        queue: Queue,
        run: Callable[[Seat, list[Entry]], object],
        load: Callable[[Seat, Key], object],
        late_ns: int,
        clock: Callable[[], int],
    ) -> None:
        """A model whose oldest request has waited `late_ns` gets another copy."""
        self.queue = queue
        self.seats: OrderedDict[Seat, None] = OrderedDict()
        self._run, self._load, self._late_ns, self._clock = run, load, late_ns, clock
        self._idle: OrderedDict[Seat, None] = OrderedDict()
        self._holders: dict[Key, dict[Seat, None]] = {}
        self._loads: dict[Key, int] = {}
        self._cold: OrderedDict[int, OrderedDict[Key, None]] = OrderedDict()
        """By organisation, the models that wait to be loaded anywhere."""

    def copies(self, key: Key) -> int:
        return len(self._holders.get(key, ()))

    def is_loading(self, key: Key) -> bool:
        return key in self._loads

    def least_wait_ns(self, key: Key) -> float:
        """For a request that came now, if the whole pool ran nothing but its model."""
        line = self.queue.lines.get(key)
        return line.least_ns / len(self.seats) if line and self.seats else 0

    def late(self) -> Iterator[Key]:
        since_ns = self._clock() - self._late_ns
        return (key for key, line in self.queue.lines.items() if line.oldest.queued_ns <= since_ns)

    def submit(self, entry: Entry) -> None:
        self.queue.put(entry)
        self._serve(entry.runnable.key)

    def tend(self) -> None:
        """Call this a few times a second, for lines that have become late with nothing new."""
        for key in list(self.late()):
            self._serve(key)

    def join(self, seat: Seat, holdings: Holdings) -> None:
        self.seats[seat] = self._idle[seat] = None
        self.learn(seat, holdings)
        self._load_cold(seat)

    def leave(self, seat: Seat) -> None:
        """It gets no more work. What it has may still finish, or be back in the queue."""
        if seat in self.seats:
            del self.seats[seat]
            self._idle.pop(seat, None)
            for key in seat.loading:
                self._count_load(key, -1)
            self._drop(seat, list(seat.held))
        for key in [*seat.loading, *(entry.runnable.key for entry in seat.batch or ())]:
            self._serve(key)

    def learn(self, seat: Seat, holdings: Holdings | None) -> None:
        if holdings is None or holdings.version <= seat.version or seat not in self.seats:
            return
        seat.version, seat.free_bytes = holdings.version, holdings.free_bytes
        seat.presumed = seat.streams.keys() - holdings.models
        held = dict.fromkeys(chain(holdings.models, seat.streams))
        gained = [key for key in held if key not in seat.held]
        for key in gained:
            self._hold(seat, key)
        self._drop(seat, [key for key in seat.held if key not in held])
        for key in gained:
            self._serve(key)

    def finished(self, seat: Seat) -> None:
        assert seat.batch
        runnable, took_ns = seat.batch[0].runnable, self._clock() - seat.started_ns
        seat.batch, seat.worked_ns = None, seat.worked_ns + took_ns
        if seat not in self.seats:
            return
        seat.fairness.account(runnable.org_id, took_ns)
        lines, used_ns = self.queue.lines, seat.fairness.used_ns
        wanted = seat.held.keys() & lines.keys()  # This walks the smaller of the two.
        seat.unused &= wanted
        if wanted:
            key = min(wanted, key=lambda key: (used_ns(key[0]), lines[key].oldest.queued_ns))
            self._start(seat, key)
        else:
            seat.fairness.forget()
            self._idle[seat] = None
        self._load_cold(seat)

    def loaded(self, seat: Seat, key: Key, holdings: Holdings | None, load_ns: int = 0) -> None:
        """A load has ended, well or not."""
        seat.loading.discard(key)
        if seat not in self.seats:
            return
        if (line := self.queue.lines.get(key)) and key not in self._holders:
            now_ns = self._clock()
            for entry in line.entries:
                entry.load_ns += min(load_ns, now_ns - entry.queued_ns - entry.load_ns)
        if line and seat.batch:
            seat.unused.add(key)
        self.learn(seat, holdings)
        self._count_load(key, -1)
        self._serve(key)
        self._load_cold(seat)

    def open_stream(self, key: Key) -> Seat | None:
        """A model's streams stay together, to share steps and prefixes, until a seat is full."""
        holders = self._holders.get(key, {})
        seat = next((seat for seat in holders if seat.streams.total() < STREAMS_PER_SEAT), None)
        if seat := seat or min(chain(holders, self._sample()), key=_BURDEN, default=None):
            seat.streams[key] += 1
            seat.worked_ns += 1  # Or a stream between two readings of demand would leave no trace.
            if key not in seat.held:
                seat.presumed.add(key)
                self._hold(seat, key)
        return seat

    def close_stream(self, seat: Seat, key: Key, *, refused: bool = False) -> None:
        seat.streams[key] -= 1
        if not seat.streams[key]:
            del seat.streams[key]
            if refused and key in seat.presumed and seat in self.seats:  # It may never have loaded.
                self._drop(seat, [key])

    def homes(self, key: Key, copies: int) -> list[Seat]:
        """The best seats for so many copies of a model. It is for warming, and walks the pool."""
        holders = list(self._holders.get(key, ()))[:copies]
        others = (seat for seat in self.seats if key not in seat.held)
        return holders + nsmallest(copies - len(holders), others, key=_BURDEN)

    def _serve(self, key: Key) -> None:
        lines, holders = self.queue.lines, self._holders.get(key, {})
        # The oldest copies go first, so that those which a burst left behind fall out of use.
        for seat in holders:
            if key not in lines:
                return
            if not seat.batch:
                self._start(seat, key)
        if key not in lines:
            return
        if not holders and key not in self._loads:
            self._cold.setdefault(key[0], OrderedDict())[key] = None
            self._load_for(key[0], self._sample)
        elif self._clock() - lines[key].oldest.queued_ns >= self._late_ns:
            self._spread(key)

    def _spread(self, key: Key) -> None:
        """No more copies are loaded than the backlog has work for, and only so many at a time."""
        worthwhile = math.ceil(self.queue.lines[key].batches / _BATCHES_PER_LOAD)
        if self._loads.get(key, 0) < min(_LOADS_PER_COPY * self.copies(key), worthwhile):
            self._load_on_best(key, islice(self._idle, _SAMPLE))

    def _start(self, seat: Seat, key: Key) -> None:
        self._idle.pop(seat, None)
        seat.unused.discard(key)
        seat.batch, seat.started_ns = self.queue.take(key), self._clock()
        self._run(seat, seat.batch)

    def _load_cold(self, seat: Seat) -> None:
        """Organisations take turns at the loads that a seat has room for."""
        if self._cold:
            for org_id in list(islice(self._cold, _SAMPLE)):
                self._load_for(org_id, lambda: [seat])

    def _load_for(self, org_id: int, seats: Callable[[], Iterable[Seat]]) -> None:
        keys = self._cold[org_id]
        while keys:
            key = next(iter(keys))
            cold = key in self.queue.lines and key not in self._holders and key not in self._loads
            if cold and not self._load_on_best(key, seats()):
                self._cold.move_to_end(org_id)
                return
            del keys[key]
        del self._cold[org_id]

    def _load_on_best(self, key: Key, seats: Iterable[Seat]) -> bool:
        if seat := min((seat for seat in seats if seat.can_load(key)), key=_BURDEN, default=None):
            if seat in self._idle:
                self._idle.move_to_end(seat)
            seat.loading.add(key)
            self._count_load(key, 1)
            self._load(seat, key)
        return seat is not None

    def _sample(self) -> list[Seat]:
        """Those that have been idle longest, and the next few of all in rotation."""
        some = list(islice(self.seats, _SAMPLE))
        for seat in some:
            self.seats.move_to_end(seat)
        return [*islice(self._idle, _SAMPLE), *some]

    def _hold(self, seat: Seat, key: Key) -> None:
        seat.held[key] = self._holders.setdefault(key, {})[seat] = None

    def _drop(self, seat: Seat, keys: list[Key]) -> None:
        for key in keys:
            del seat.held[key], self._holders[key][seat]
            seat.presumed.discard(key)
            if not self._holders[key]:
                del self._holders[key]
        for key in keys:
            self._serve(key)

    def _count_load(self, key: Key, change: int) -> None:
        if count := self._loads.pop(key, 0) + change:
            self._loads[key] = count
