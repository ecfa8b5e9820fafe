"""The search: spend a budget where a model's time goes, and let measured time decide.

A round swaps new schedules for several kernels into the whole model and times it beside the best so
far. Each kernel is thus measured with the caches, and the neighbours, that it will really have.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from luminal.ir.dtypes import Array
from luminal_compiler.child import ChildDiedError
from luminal_compiler.lowering.plan import Plan
from luminal_compiler.options import Options
from luminal_compiler.tuning.bench import Bench
from luminal_compiler.tuning.cache import ScheduleCache
from luminal_compiler.tuning.learned import Correction
from luminal_compiler.tuning.space import Choice
from luminal_compiler.tuning.tuner import Tuner
from luminal_compiler.workshop import Scheduled, Source
from luminal_executors import OutOfMemoryError

_VARIANTS, _KERNELS_PER_ROUND = 2, 6
_TIMING_SECONDS, _FINAL_SECONDS = 0.25, 0.5
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_NS = 0.003, 1000
_FAILURES = (ChildDiedError, OutOfMemoryError)


@dataclass
class Course:
    """The search for one plan."""

    default: Scheduled
    plan: Plan
    tuners: list[Tuner]
    spent: float = 0.0
    longest_round: float = 0.0
    history: list[tuple[float, float]] = field(default_factory=list)
    """Seconds into the search, and the best time then as a share of the default's."""

    def variant(self, changes: dict[Tuner, Choice]) -> Scheduled:
        choices = {x.space.kernel: changes.get(x, x.best) for x in self.tuners}
        return Scheduled(self.plan, choices)

    def unsettled(self) -> list[Tuner]:
        floor = max(_NEGLIGIBLE_SHARE * sum(tuner.ns for tuner in self.tuners), _NEGLIGIBLE_NS)
        return [tuner for tuner in self.tuners if not tuner.settled and tuner.ns > floor]


@dataclass
class Tally:
    """What a search did, for the report."""

    trials: int = 0
    failures: int = 0
    spills: int = 0
    seconds: float = 0.0
    histories: list[list[tuple[float, float]]] = field(default_factory=list)


class Search:
    def __init__(self, bench: Bench, options: Options, cache: ScheduleCache | None) -> None:
        self.bench, self.options, self.cache = bench, options, cache
        self.courses: list[Course] = []
        self.tally = Tally()
        self._correction, self._rng = Correction(), random.Random(0)
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def run(
        self, partitions: Sequence[Sequence[Scheduled]], tell: Callable[[], bool]
    ) -> list[Scheduled]:
        """The best plan for each bucket, given the ways to partition it with the default first.

        `tell` is called after each round. If it returns false, or on Ctrl-C, the search ends with
        the best that it has.
        """
        finished, self._started = False, time.monotonic()
        with suppress(KeyboardInterrupt):
            for entrants in partitions:
                self.courses.append(self._start(entrants))
            while (course := self._next()) and tell():
                started = self.elapsed
                self._round(course)
                course.spent += self.elapsed - started
                course.longest_round = max(course.longest_round * 0.8, self.elapsed - started)
            finished = course is None
        for course in self.courses:
            self._remember(course, self.options.budget if finished else 0.0)
        unstarted = (entrants[0] for entrants in partitions[len(self.courses) :])
        winners = [*map(self._winner, self.courses), *unstarted]
        self.tally.seconds = self.elapsed
        self.tally.histories = [course.history for course in self.courses]
        return winners

    def _start(self, entrants: Sequence[Scheduled]) -> Course:
        # Noise would make a second search choose another partition, or other kernels to try.
        default, searched = entrants[0], self._searched(entrants)
        if searched or self.elapsed > self.options.budget / 3:
            entrants = [default, *searched]
        try:
            ns = self.bench.time(entrants, _TIMING_SECONDS)
        except _FAILURES:
            if len(entrants) == 1:
                raise
            self.tally.failures += 1
            searched, ns = [], self.bench.time([default], _TIMING_SECONDS)
        totals = ns.sum(axis=2)
        ratios = _typical(totals / np.maximum(totals[:, :1], 1))
        number = int(np.argmin(ratios)) if ratios.min() < 0.98 else 0
        number = 1 if searched else number
        chosen, workshop = entrants[number], self.bench.workshop
        tuners = []
        for kernel, time_ns in zip(chosen.plan.kernels, _typical(ns[:, number]), strict=False):
            space = workshop.space(chosen.plan, kernel)
            tuner = Tuner(workshop.estimator(space), chosen.choices[kernel], self._correction)
            tuner.ns, tuner.settled = float(time_ns), bool(searched)
            if self.cache and (known := self.cache.recall(self._name(tuner), space)):
                tuner.suggest(known[0])
                if searched or known[1] >= self.options.budget:
                    tuner.best, tuner.settled = known[0], True
            tuners.append(tuner)
        history = [(0.0, 1.0), (self.elapsed, float(ratios[number]))]
        return Course(default, chosen.plan, tuners, history=history)

    def _searched(self, entrants: Sequence[Scheduled]) -> list[Scheduled]:
        """The winner of an earlier search of the same kernels, if it had at least this budget."""
        key = self._names(entrants[0]), entrants[0].plan.sizes
        name, budget = (self.cache and self.cache.recall_partition(*key)) or ("", 0.0)
        return [x for x in entrants if x.plan.reach.name == name and budget >= self.options.budget]

    def _next(self) -> Course | None:
        left = self.options.budget - self.elapsed - _FINAL_SECONDS * len(self.courses)
        running = (x for x in self.courses if x.unsettled() and 1.5 * x.longest_round < left)
        return min(running, key=lambda course: course.spent, default=None)

    def _round(self, course: Course) -> None:
        self._correction.fit()
        # A slow model's rounds go on timing, which more kernels make no longer.
        count = _KERNELS_PER_ROUND + int(sum(tuner.ns for tuner in course.tuners) / 10e6)
        count = count if self.options.budget - self.elapsed > 3 else 2
        tuners = sorted(course.unsettled(), key=lambda tuner: -tuner.promise)[:count]
        blind = self.options.strategy == "random"
        proposals = {tuner: tuner.propose(_VARIANTS, self._rng, blind) for tuner in tuners}
        spilled = self._spilled(proposals)
        timed = {x: [y for y in new if y not in spilled[x]] for x, new in proposals.items()}
        variants = [
            {x: new[n] for x, new in timed.items() if n < len(new)} for n in range(_VARIANTS)
        ]
        before = [tuner.tried[tuner.best] for tuner in tuners]
        measured = self._measure(course, [x for x in variants if x])
        for tuner in (tuner for tuner in tuners if proposals[tuner]):
            tuner.record(dict.fromkeys(spilled[tuner], float("inf")) | measured.get(tuner, {}))
        saved = sum(
            x.ns * -np.expm1(x.tried[x.best] - old) for x, old in zip(tuners, before, strict=True)
        )
        share = 1 - saved / sum(tuner.ns for tuner in course.tuners)
        course.history.append((self.elapsed, course.history[-1][1] * float(share)))

    def _spilled(self, proposals: dict[Tuner, list[Choice]]) -> dict[Tuner, list[Choice]]:
        """Those that run out of registers, and are not worth the device's time."""
        workshop = self.bench.workshop
        for tuner, new in proposals.items():
            workshop.start(workshop.source(tuner.space, choice).text for choice in new)
        found = {x: [y for y in new if workshop.spills(x.space, y)] for x, new in proposals.items()}
        self.tally.spills += sum(map(len, found.values()))
        return found

    def _measure(
        self, course: Course, variants: list[dict[Tuner, Choice]]
    ) -> dict[Tuner, dict[Choice, float]]:
        """Each schedule's time as a multiple of its kernel's best: infinite if it fails."""
        tried = [(tuner, choice) for variant in variants for tuner, choice in variant.items()]
        found: dict[Tuner, dict[Choice, float]] = {tuner: {} for tuner, _ in tried}
        try:
            ns = self.bench.time([course.variant(x) for x in ({}, *variants)], _TIMING_SECONDS)
        except _FAILURES:
            self.tally.failures += len(tried) == 1
            for tuner, choice in tried:
                alone = self._measure(course, [{tuner: choice}]) if len(tried) > 1 else {}
                found[tuner] |= alone.get(tuner, {choice: float("inf")})
            return found
        ratios = _typical(np.maximum(ns, 1) / np.maximum(ns[:, :1], 1))
        for place, tuner in enumerate(course.tuners):
            tuner.ns = float(_typical(ns[:, 0, place]))
            for number, variant in enumerate(variants, 1):
                if tuner in variant:
                    found[tuner][variant[tuner]] = float(ratios[number, place])
        self.tally.trials += len(tried)
        return found

    def _winner(self, course: Course) -> Scheduled:
        """Kernels won one at a time. Together they must still beat the default."""
        best = course.variant({})
        if best == course.default:
            return best
        totals = self.bench.time([course.default, best], _FINAL_SECONDS / 2).sum(axis=2)
        ratio = float(_typical(totals[:, 1] / np.maximum(totals[:, 0], 1)))
        course.history.append((self.elapsed, min(ratio, 1.0)))
        return best if ratio < 1 else course.default

    def _remember(self, course: Course, budget: float) -> None:
        for tuner in course.tuners:
            if self.cache and len(tuner.tried) > 1:
                self.cache.remember(self._name(tuner), tuner.space, tuner.best, budget)
        if self.cache and budget and not self._searched([course.default, course.variant({})]):
            key = self._names(course.default), course.plan.sizes
            self.cache.remember_partition(*key, course.plan.reach.name, budget)

    def _names(self, scheduled: Scheduled) -> str:
        return " ".join(
            ["plan", *(x.name for x in self.bench.workshop.sources(scheduled).values())]
        )

    def _name(self, tuner: Tuner) -> str:
        source: Source = self.bench.workshop.source(tuner.space, tuner.default)
        return source.name


def _typical(by_round: Array) -> Array:
    return np.asarray(np.median(by_round, axis=0))
