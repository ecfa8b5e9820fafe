"""Run variants of a model, and time them against each other, on the device that it is for."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from luminal_compiler.trials import Tensors
from luminal_compiler.workshop import AnyWorkshop, Manifest, Scheduled
from luminal_executors import Device

_GRACE_SECONDS, _FIRST_SECONDS = 10, 600
_PROFILE_SECONDS = 0.1


@dataclass
class Bench:
    workshop: AnyWorkshop
    device: Callable[[], Device]
    lease: Lease
    _call_seconds: dict[Plan, float] = field(default_factory=dict)

    def time(self, entrants: Sequence[Scheduled], seconds: float) -> Array:
        """Nanoseconds by round, entrant and kernel, for entrants that share their sizes.

        Raises `ChildDiedError` if one of them crashes or hangs.
        """
        workshop = self.workshop
        for entrant in entrants:
            workshop.prepare([entrant])
        kernels = max(len(entrant.plan.kernels) for entrant in entrants)
        with tempfile.TemporaryDirectory(prefix="luminal-") as folder:
            runs = [(workshop.build([entrant], Path(folder)), 0) for entrant in entrants]
            return self._time(Path(folder), runs, entrants[0].plan, kernels, seconds)

    def outputs(
        self, manifest: Manifest, plan: int, calls: Sequence[Tensors]
    ) -> list[dict[str, Array]] | None:
        """Of calls in a row to one plan of the finished model. None if it refuses them."""
        folder = self.workshop.folder
        with self._turn(folder, manifest):
            return CHILD.call(
                _FIRST_SECONDS, trials.outputs, self.device, folder, manifest, plan, calls
            )

    def profile(self, model: Sequence[Scheduled], manifest: Manifest) -> list[list[float]]:
        """For each plan of the finished model, the nanoseconds of its kernels."""
        folder, found = self.workshop.folder, []
        ends = list(accumulate(len(scheduled.plan.kernels) for scheduled in model))
        for number, (scheduled, start) in enumerate(zip(model, [0, *ends], strict=False)):
            ns = self._time(
                folder, [(manifest, number)], scheduled.plan, ends[-1], _PROFILE_SECONDS
            )
            found.append(np.median(ns[:, 0, start : ends[number]], axis=0).tolist())
        return found

    def close(self) -> None:
        """Take the weights off the device, where they stay from one timing to the next."""
        CHILD.call(_FIRST_SECONDS, trials.release)

    @contextmanager
    def _turn(self, folder: Path, manifest: Manifest) -> Iterator[None]:
        """Weights are loaded before the lease is taken, so that requests need not wait for that."""
        CHILD.call(_FIRST_SECONDS, trials.keep, self.device, folder, manifest)
        with self.lease():
            yield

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
        with self._turn(folder, runs[0][0]):
            ns = CHILD.call(
                limit, trials.times, self.device, folder, runs, inputs, kernels, seconds
            )
        self._call_seconds[plan] = float(ns[:, 0].sum(axis=1).max()) / 1e9
        return ns
