"""Check compiled code against the reference interpreter, before anyone else runs it.

Every plan runs small, awkward sizes and the sizes that it was tuned for. Of a large batch whose
rows are proved independent, the interpreter computes only the last row. The plans of a paged step
all run one trial step, since the interpreter takes as long to read the weights as to use them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from luminal.errors import CompileError, InputError
from luminal.ir import independence, signature
from luminal.ir.batching import Batching
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal.ir.ops import VIEWS, Op
from luminal.ir.program import Program
from luminal.ir.samples import sample_inputs, trial_step
from luminal_compiler import distances, trials
from luminal_compiler.child import CHILD
from luminal_compiler.reference import interpret
from luminal_compiler.trials import Tensors
from luminal_compiler.tuning import buckets
from luminal_compiler.workshop import Manifest

TOLERANCES = {
    DType.BFLOAT16: 4e-2,
    DType.FLOAT16: 5e-3,
    DType.FLOAT32: 1e-4,
    DType.FLOAT64: 1e-10,
}
"""By the narrowest float that a graph computes, as a share of an output's largest magnitude."""

_SECONDS = 600
_WORTH_SAMPLING = 1 << 28
_SEEDS = 2
# A graph may magnify rounding. It is allowed this many times what nudging every value does to it.
_MAGNIFIED, _NUDGE = 8, 1 / 64
_UNROUNDED = frozenset({*VIEWS, Op.CONSTANT, Op.FULL, Op.GATHER, Op.SELECT, Op.CONTIGUOUS})


@dataclass
class Verifier:
    program: Program
    threads: int
    _expected: dict[object, list[dict[str, Array]] | None] = field(default_factory=dict)
    _sensitivities: dict[object, Array] = field(default_factory=dict)

    @cached_property
    def tolerance(self) -> float:
        computed = {node.dtype for node in self.program.nodes if node.op not in _UNROUNDED}
        return max((TOLERANCES[dtype] for dtype in computed if dtype.is_float), default=0.0)

    def check(
        self, folder: Path, manifest: Manifest, tuned: Sequence[dict[str, int]]
    ) -> float | None:
        """The largest error. None if no made-up input got past the graph's own index checks."""
        paged = self.program.paging is not None
        awkward = {} if paged else buckets.awkward_sizes(self.program)
        errors = [
            self._check(folder, manifest, plan, sizes)
            for plan, own in enumerate(tuned)
            for sizes in ([awkward] if awkward == own or paged else [awkward, own])
        ]
        return max((error for error in errors if error is not None), default=None)

    def _check(
        self, folder: Path, manifest: Manifest, plan: int, sizes: dict[str, int]
    ) -> float | None:
        error = None
        for seed in range(_SEEDS):  # A rare tie may fall either way, but not on every input.
            calls = self._calls(sizes, seed)
            actual = run_compiled(folder, manifest, self.threads, plan, calls)
            if actual and sizes and (row := self._last_row(calls[0], actual[0], sizes)):
                calls, actual = [row[0]], [row[1]]
            key = tuple((x.shape, hashlib.sha256(x.tobytes()).digest()) for x in calls[0].values())
            if key not in self._expected:
                self._expected[key] = interpret(self.program, calls)
            if (expected := self._expected[key]) is None:
                continue
            errors = _distances(actual, expected, unknown=np.inf)
            error = float(errors.max(initial=0))
            if error <= self.tolerance:
                return error
            if key not in self._sensitivities:
                self._sensitivities[key] = self._sensitivity(calls, expected)
            if (errors <= self.tolerance + _MAGNIFIED * self._sensitivities[key]).all():
                return error
        if error is None:
            return None
        raise CompileError(
            f"The compiled code differs from the reference by {error:.3g} of an output's range at "
            f"the sizes {signature.bind(self.program, calls[0])}, where {self.tolerance:g} is "
            "allowed. This is a bug in Luminal; please report it with the graph."
        )

    def _calls(self, sizes: Mapping[str, int], seed: int) -> list[Tensors]:
        """With state but no pages there are two, and the second shows what the first left."""
        if self.program.paging is not None:
            return [trial_step(self.program, seed)]
        inputs = sample_inputs(self.program, sizes, seed)
        if seed and any(outputs is None for outputs in self._expected.values()):
            offsets = self.program.packing and self.program.packing.offsets.arg
            ids = (name for name, x in inputs.items() if x.dtype.kind in "iu" and name != offsets)
            inputs |= {name: np.zeros_like(inputs[name]) for name in ids}
        return [inputs] * (2 if self.program.states else 1)

    def _last_row(
        self, inputs: Tensors, outputs: Tensors, sizes: dict[str, int]
    ) -> tuple[dict[str, Array], dict[str, Array]] | None:
        if buckets.work(self.program, sizes) < _WORTH_SAMPLING or self._batching is None:
            return None
        row = self._batching.take(inputs, outputs, sizes[self._batching.rows.name] - 1)
        try:
            signature.bind(self.program, row[0])
        except InputError:
            return None
        return row

    @cached_property
    def _batching(self) -> Batching | None:
        proof = independence.prove(self.program) if self.program.bindings else None
        return proof if isinstance(proof, Batching) else None

    def _sensitivity(self, calls: Sequence[Tensors], expected: Sequence[Tensors]) -> Array:
        """How far each output moves when every computed float is off by a few roundings."""
        rng = np.random.default_rng(0)

        def nudge(node: Node, value: Array) -> Array:
            if not node.dtype.is_float or node.op in _UNROUNDED:
                return value
            size = max(TOLERANCES[node.dtype] * _NUDGE, float(np.spacing(value.dtype.type(1))))
            # Whole numbers are masks, counts or quantised values, and were not rounded.
            wide = value.astype(np.float64)
            noise = rng.choice([-size, size], value.shape) * (wide != np.rint(wide))
            return np.asarray(wide * (1 + noise)).astype(value.dtype)

        return _distances(interpret(self.program, calls, nudge), expected, unknown=0)


def run_compiled(
    folder: Path, manifest: Manifest, threads: int, plan: int, calls: Sequence[Tensors]
) -> list[dict[str, Array]] | None:
    return CHILD.call(_SECONDS, trials.outputs, folder, manifest, threads, plan, calls)


def _distances(
    actual: Sequence[Tensors] | None, expected: Sequence[Tensors], unknown: float
) -> Array:
    """For each output of each call. `unknown` stands for what is missing or is not a number."""
    found = [
        distances.of_range(actual[call][name], x) if actual else unknown
        for call, outputs in enumerate(expected)
        for name, x in outputs.items()
    ]
    return np.array([x if np.isfinite(x) else unknown for x in found])
