"""The search for one kernel's schedule: what to try next, and what to make of a measurement."""

import math
import random
from collections.abc import Hashable

from luminal_compiler.tuning import tree
from luminal_compiler.tuning.estimator import Estimator
from luminal_compiler.tuning.learned import Correction, Features
from luminal_compiler.tuning.space import Choice, Space

_PLAYOUTS = 200
_PATIENCE = 30
# A challenger must win by this much, in log time, on average over two separate measurements.
_MARGIN = 0.006


class Tuner:
    def __init__(
        self, estimator: Estimator[Space], default: Choice, correction: Correction
    ) -> None:
        space = estimator.space
        self.space, self.default, self.best = space, default, default
        self.ns = 0.0
        """The best schedule's time in a whole call, as last measured."""
        self.settled = False
        self.tried = {default: 0.0}
        """Log time, relative to the default schedule."""
        self._estimator, self._correction = estimator, correction
        self._options = [len(options) for options in space.knobs.values()]
        self._challenger: Choice | None = None
        self._in_vain = 0
        self._kind = len(space.kernel.steps) > 2, any(step.is_dot for step in space.kernel.steps)
        self._baseline = math.log(self._estimator.estimate(default).cycles)
        correction.observe(self._describe(default)[1], 0.0)

    @property
    def promise(self) -> float:
        """Roughly the nanoseconds that another trial might save."""
        return 0 if self.settled else self.ns / (3 + self._in_vain) * (4 if self._challenger else 1)

    def suggest(self, choice: Choice) -> None:
        """Have a schedule from elsewhere tried first."""
        self._challenger = choice if choice != self.best else None

    def propose(self, count: int, rng: random.Random, blind: bool) -> list[Choice]:
        """Schedules to time beside the best. `blind` ones are drawn at random."""
        if blind:
            draws = (tuple(map(rng.randrange, self._options)) for _ in range(_PLAYOUTS))
            ranked = list(dict.fromkeys(draws))
        else:
            costs = tree.explore(self._options, self._hope, self.best, _PLAYOUTS, rng)
            ranked = sorted(costs, key=costs.__getitem__)
        picked = [self._challenger] if self._challenger else []
        known = [self.space.schedule(choice) for choice in (*self.tried, *picked)]
        for choice in ranked:
            if len(picked) == count:
                break
            if (schedule := self.space.schedule(choice)) not in known:
                picked.append(choice)
                known.append(schedule)
        self.settled = not picked
        return picked

    def record(self, ratios: dict[Choice, float]) -> None:
        """Learn the times of proposed schedules, as multiples of the best one's."""
        level, challenger, self._challenger = self.tried[self.best], self._challenger, None
        leads: dict[Choice, float] = {}
        for choice, ratio in ratios.items():
            measured = level + math.log(min(ratio, 3))
            confirmed = choice == challenger and choice in self.tried
            self.tried[choice] = (self.tried[choice] + measured) / 2 if confirmed else measured
            estimated, features = self._describe(choice)
            self._correction.observe(features, measured - estimated)
            self._in_vain += 1
            if confirmed and measured < level and self.tried[choice] < level - _MARGIN:
                self.best, self._in_vain = choice, 0
            elif not confirmed:
                leads[choice] = measured
        leader = min(leads, key=leads.__getitem__, default=None)
        if leader is not None and leads[leader] < self.tried[self.best] - _MARGIN:
            self._challenger = leader
        self.settled = self._in_vain >= _PATIENCE and self._challenger is None

    def _hope(self, choice: Choice) -> float:
        """An optimistic guess of the log time."""
        if choice in self.tried:
            return self.tried[choice]
        estimated, features = self._describe(choice)
        error, doubt = self._correction.predict(features)
        return estimated + error - doubt

    def _describe(self, choice: Choice) -> tuple[float, Features]:
        estimate = self._estimator.estimate(choice)
        estimated = math.log(estimate.cycles) - self._baseline
        features: dict[Hashable, float] = {self: 0.3}
        for knob, option in self.space.describe(choice).items():
            features[self, knob, option] = 0.04
            if not knob.startswith("tile"):
                features[self._kind, knob, option] = 0.03
        traffic = estimate.traffic / (estimate.traffic + estimate.compute)
        trends = {"estimate": 0.3 * estimated, "traffic": 0.3 * traffic}
        for name, value in {**trends, "tasks": 0.02 * math.log(estimate.tasks)}.items():
            features[self, name] = features[self._kind, name] = value
        return estimated, features
