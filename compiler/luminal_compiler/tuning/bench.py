"""Time variants of a model against each other, on the device that it is being compiled for."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import numpy as np

from luminal.ir.dtypes import Array
from luminal.ir.samples import sample_inputs
from luminal_compiler import trials
from luminal_compiler.child import CHILD
from luminal_compiler.lowering.plan import Plan
from luminal_compiler.options import Lease
from luminal_compiler.workshop import Manifest, Scheduled, Workshop

_GRACE_SECONDS, _FIRST_SECONDS = 10, 600
_PROFILE_SECONDS = 0.1


@dataclass
class Bench:
    workshop: Workshop
    threads: int
    lease: Lease
    _call_seconds: dict[Plan, float] = field(default_factory=dict)

    def time(self, entrants: Sequence[Scheduled], seconds: float) -> Array:
        """Nanoseconds by round, entrant and kernel, for entrants that share their sizes.

        Raises `ChildDiedError` if one of them crashes or hangs.
        """
        workshop = self.workshop
        workshop.toolchain.start(text for x in entrants for text in workshop.files([x]).values())
        kernels = max(len(entrant.plan.kernels) for entrant in entrants)
        with tempfile.TemporaryDirectory(prefix="luminal-") as folder:
            runs = [(workshop.build([entrant], Path(folder)), 0) for entrant in entrants]
            return self._time(Path(folder), runs, entrants[0].plan, kernels, seconds)

    def profile(self, model: Sequence[Scheduled], manifest: Manifest) -> Iterator[list[float]]:
        """For each plan of the finished model, the nanoseconds of its kernels."""
        ends = list(accumulate(len(scheduled.plan.kernels) for scheduled in model))
        for number, (scheduled, start) in enumerate(zip(model, [0, *ends], strict=False)):
            runs = [(manifest, number)]
            ns = self._time(self.workshop.folder, runs, scheduled.plan, ends[-1], _PROFILE_SECONDS)
            yield np.median(ns[:, 0, start : ends[number]], axis=0).tolist()

    def _time(
        self,
        folder: Path,
        runs: list[tuple[Manifest, int]],
        plan: Plan,
        kernels: int,
        seconds: float,
    ) -> Array:
        program = self.workshop.program
        names = (binding.name.name for binding in program.bindings)
        inputs = sample_inputs(program, dict(zip(names, plan.sizes.values(), strict=True)))
        known = self._call_seconds.get(plan)
        limit = _FIRST_SECONDS if known is None else _GRACE_SECONDS + 40 * len(runs) * known
        with self.lease():
            ns = CHILD.call(
                limit, trials.times, folder, runs, self.threads, inputs, kernels, seconds
            )
        self._call_seconds[plan] = float(ns[:, 0].sum(axis=1).max()) / 1e9
        return ns
