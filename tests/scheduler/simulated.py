"""The scheduler's own decision code, with a simulated clock, simulated executors and bursts.

`python -m tests.scheduler.simulated` runs it with 1,000 executors and 10,000 models.
"""

import heapq
import itertools
import random
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from luminal_scheduler.placement import Placement
from luminal_scheduler.queueing import Entry, Queue, Runnable
from luminal_scheduler.residency import Holdings, Residency
from luminal_scheduler.scaling import Gauge, Sizer, first_to_go
from luminal_scheduler.seats import Seat

MS, SECOND = 10**6, 10**9


class Rows:
    """Each request is one row, and any rows may share a batch."""

    def work(self, sizes):
        return 1

    def key(self, sizes):
        return ()

    def fits(self, sizes):
        return True


def runnable(org, name):
    return Runnable(org, name, Rows(), batch_work=8)


@dataclass(frozen=True)
class Costs:
    batch_ns: int = 20 * MS
    row_ns: int = 10 * MS
    load_ns: int = 200 * MS
    boot_ns: int = 10 * SECOND
    models_held: int = 20


class World:
    """It does what a dispatcher and its executors do, and audits what it is told to do."""

    def __init__(self, executors, costs=None):
        self.costs, self.now = costs or Costs(), 0
        self.placement = Placement(Queue(1024, 1, 256), self._run, self._load, 100 * MS, self.clock)
        self.memories, self.booting = {}, set()
        self.latencies, self.batches, self.counts = {}, [], Counter()
        self._events, self._numbers = [], itertools.count()
        for _ in range(executors):
            self._join(self._start())

    def clock(self):
        return self.now

    def after(self, ns, action, *arguments):
        heapq.heappush(self._events, (self.now + ns, next(self._numbers), action, arguments))

    def every(self, ns, action):
        action()
        self.after(ns, self.every, ns, action)

    def advance(self, ns):
        end = self.now + ns
        while self._events and self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end

    def send(self, model):
        if not self.placement.queue.has_room(model.org_id):
            self.counts["refused"] += 1
            return
        self.counts["admitted"] += 1
        self.counts["cold"] += not self.placement.copies(model.key)
        self.placement.submit(Entry(model, {}, {}, self.now))

    def autoscale(self, least, most, idle_seconds):
        seats, gauge = self.placement.seats, Gauge(self.placement, self.clock)
        sizer = Sizer(len(seats), idle_seconds, lambda: self.now / SECOND)

        def resize():
            running = {seat.name: seat for seat in seats}
            size = sizer.size(demand := gauge.read(), len(seats), least, most)
            names = [*running, *sorted(self.booting)]
            for _ in range(size - len(names)):
                self.after(self.costs.boot_ns, self._join, self._start())
            for name in first_to_go(names, running, (), demand)[: max(len(names) - size, 0)]:
                self.booting.discard(name)
                if name in running:
                    self.placement.leave(running[name])
            self.counts["executor_ns"] += len(seats) * 500 * MS
            self.counts["peak"] = max(self.counts["peak"], len(seats))

        self.every(500 * MS, resize)

    def _start(self):
        self.booting.add(name := str(next(self._numbers)))
        return name

    def _join(self, name):
        if name in self.booting:
            self.booting.remove(name)
            self.memories[seat := Seat(name)] = Residency(self.costs.models_held, self.clock)
            self.placement.join(seat, self._holdings(seat))

    def _holdings(self, seat):
        memory = self.memories[seat]
        return Holdings(memory.version, memory.loaded(), memory.free_bytes)

    def _run(self, seat, batch):
        (key,) = {entry.runnable.key for entry in batch}
        assert seat in self.placement.seats
        assert self.memories[seat].use(key), "A batch went where its model is not."
        ns = self.costs.batch_ns + self.costs.row_ns * len(batch)
        self.batches.append((seat, key))
        self.counts["busy_ns"] += ns
        self.after(ns, self._ran, seat, key, batch)

    def _ran(self, seat, key, batch):
        self.memories[seat].release(key)
        self.latencies.setdefault(key[0], []).extend(self.now - e.queued_ns for e in batch)
        self.placement.finished(seat)

    def _load(self, seat, key):
        self.after(0, self._make_room, seat, key)

    def _make_room(self, seat, key):
        assert key not in self.memories[seat], "A model was loaded where it already is."
        self.counts["loads"] += 1
        self.memories[seat].reserve(key, 1)
        self.placement.learn(seat, self._holdings(seat))
        self.after(self.costs.load_ns, self._loaded, seat, key)

    def _loaded(self, seat, key):
        self.memories[seat].fill(key, "model")
        self.memories[seat].release(key)
        self.placement.loaded(seat, key, self._holdings(seat), self.costs.load_ns)


def simulate(executors, models, seconds, *, least=None, costs=None, seed=0):
    """Popularity follows Zipf's law. About ten bursts at a time add half as much again."""
    rng, world = random.Random(seed), World(executors if least is None else least, costs)
    catalogue = [runnable(number % max(models // 10, 1), str(number)) for number in range(models)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, models + 1)))
    rate, end = 12 * executors, seconds * SECOND

    def arrive(pick, rate, until):
        if world.now < until:
            world.send(pick())
            world.after(int(rng.expovariate(rate) * SECOND), arrive, pick, rate, until)

    def burst():
        model = rng.choice(catalogue)
        arrive(lambda: model, rate / 20, min(world.now + rng.randint(1, 3) * SECOND, end))

    world.every(100 * MS, world.placement.tend)
    world.autoscale(executors if least is None else least, executors, idle_seconds=30)
    world.every(200 * MS, burst)
    arrive(lambda: rng.choices(catalogue, cum_weights=weights)[0], rate, end)
    started = time.process_time()
    world.advance(end)
    counts, cpu_seconds = world.counts.copy(), time.process_time() - started
    world.advance(60 * SECOND)
    latencies = np.concatenate(list(world.latencies.values())) / MS
    return {
        "requests": counts["admitted"] + counts["refused"],
        "refused": counts["refused"],
        "unanswered": counts["admitted"] - len(latencies),
        "utilisation": counts["busy_ns"] / counts["executor_ns"],
        "cold_starts": counts["cold"] / counts["admitted"],
        "loads": counts["loads"],
        "p50_ms": np.percentile(latencies, 50),
        "p99_ms": np.percentile(latencies, 99),
        "most_executors": counts["peak"],
        "executors_a_minute_later": len(world.placement.seats),
        "cpu_us_per_request": cpu_seconds / counts["admitted"] * 1e6,
    }


if __name__ == "__main__":
    for title, executors, options in [
        ("100", 100, {}),
        ("1,000", 1000, {}),
        ("1,000, with memory for 5 models each", 1000, {"costs": Costs(models_held=5)}),
        ("400 to 1,000", 1000, {"least": 400}),
    ]:
        print(f"\nExecutors: {title}; {10 * executors:,} models; 30 s")
        for name, value in simulate(executors, 10 * executors, 30, **options).items():
            print(f"  {name:26}{round(value, 3):,}", flush=True)
