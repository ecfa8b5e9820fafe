"""What every timed job is told, and the one way in which all of them repeat a measurement."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

_IN_A_ROW = 10


@dataclass(frozen=True)
class Bench:
    bundle: Path
    scratch: Path
    device: str = "cuda"
    """PyTorch's."""
    seconds: float = 0.3
    """For each figure."""

    def median(self, measure, share=1.0):
        """Of what `measure` gives. A first result and a fifth of the time go to warming up."""
        measure()
        found, end = [], time.monotonic() + share * self.seconds
        while not found or time.monotonic() < end:
            found.append(measure())
        return np.median(found[len(found) // 5 :], axis=0)

    def wall_ns(self, call):
        """For a call that waits for its own results."""

        def measure():
            start = time.perf_counter_ns()
            call()
            return time.perf_counter_ns() - start

        return float(self.median(measure))

    def queued_ns(self, call):
        """For one of PyTorch's. Python runs ahead of the GPU, so it counts only if it is slower."""

        def several():
            for _ in range(_IN_A_ROW):
                call()
            if self.device == "cuda":
                torch.cuda.synchronize()

        return self.wall_ns(several) / _IN_A_ROW

    def reference_file(self, name, number):
        return self.scratch / f"{name}.{number}.npy"
