"""Runs the encoder for a sequence's first step, which stores the result in its pages."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from luminal_executors.devices import Run
from luminal_executors.generation.limits import Limits
from luminal_executors.generation.planner import Chunk
from luminal_executors.signature import Array


class Runs(Protocol):
    def run(self, inputs: Mapping[str, Array], /) -> Run: ...


class Listener:
    def __init__(self, encoder: Runs, limits: Limits) -> None:
        self._encoder, self._limits = encoder, limits
        self._width = 0

    def add_source(self, inputs: dict[str, Array], first: Chunk) -> int:
        """Complete the inputs of a step. Gives the nanoseconds that the encoder ran for."""
        if first.start:
            inputs["source"] = np.empty((0, self._width), np.float32)
            inputs["source_pages"] = np.empty(0, np.int32)
            return 0
        speech, limits = first.sequence.job.request.speech, self._limits
        assert speech is not None
        run = self._encoder.run({"samples": speech.window(limits.window_samples)})
        rows, self._width = run.outputs["source"].shape
        pages = np.array(first.sequence.pages, np.int32).repeat(limits.page_tokens)
        inputs |= {"source": run.outputs["source"], "source_pages": pages[:rows]}
        return run.execution_ns
