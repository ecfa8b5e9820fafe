"""Check compiled code against the reference interpreter, before anyone else runs it.

Of a large batch whose rows are proved independent, the interpreter computes only the last row.
Where the device is not at hand, the artifact carries the checks, and its executor runs them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from luminal.errors import CompileError, InputError
from luminal.ir import independence, signature
from luminal.ir.batching import Batching
from luminal.ir.dtypes import Array, DType
from luminal.ir.node import Node
from luminal.ir.ops import VIEWS, Op
from luminal.ir.program import Program
from luminal_compiler import cases
from luminal_compiler.reference import interpret
from luminal_compiler.terms import Sizes
from luminal_compiler.trials import Tensors
from luminal_compiler.tuning import buckets
from luminal_executors import distances
from luminal_executors.cuda.verification import Trial

Compiled: TypeAlias = Callable[[int, Sequence[Tensors]], list[dict[str, Array]] | None]
"""Gives the outputs of some calls in a row to one plan, or None if it refuses them."""

TOLERANCES = {
    DType.BFLOAT16: 4e-2,
    DType.FLOAT16: 5e-3,
    DType.FLOAT32: 1e-4,
    DType.FLOAT64: 1e-10,
}
"""By the narrowest float that a graph computes, as a share of an output's largest magnitude."""

_WORTH_SAMPLING = 1 << 28
_MOST_CARRIED = 1 << 20  # The elements of one call's inputs and outputs.
_SEEDS = 2  # A rare tie may fall either way, but not on every input.
# A graph may magnify rounding. It is allowed this many times what nudging every value does to it.
_MAGNIFIED, _NUDGE = 8, 1 / 64
_UNROUNDED = frozenset({*VIEWS, Op.CONSTANT, Op.FULL, Op.GATHER, Op.SELECT, Op.CONTIGUOUS})


@dataclass
class Verifier:
    program: Program
    tf32: bool = False
    """Whether float32 dots may round their operands to as few digits as float16 has."""
    _references: dict[object, list[dict[str, Array]] | None] = field(default_factory=dict)
    _sensitivities: dict[object, Array] = field(default_factory=dict)

    @cached_property
    def tolerance(self) -> float:
        computed = {node.dtype for node in self.program.nodes if node.op not in _UNROUNDED}
        return max((self._tolerance(dtype) for dtype in computed if dtype.is_float), default=0.0)

    def check(self, compiled: Compiled, tuned: Sequence[Sizes]) -> float | None:
        """The largest error. None if no made-up input got past the graph's own index checks."""

        def affordable(sizes: Sizes) -> bool:
            work = buckets.work(self.program, sizes)
            if sizes is tuned[0] or work <= buckets.INTERPRETABLE:
                return True
            rows = sizes[self._batching.rows.name] if self._batching else 1
            return work <= rows * buckets.INTERPRETABLE

        checked = cases.sizes_by_plan(self.program, tuned, affordable)
        errors = [self._check(compiled, plan, sizes) for plan, sizes in checked]
        return max((error for error in errors if error is not None), default=None)

    def trials(self, tuned: Sequence[Sizes]) -> list[list[Trial]]:
        """The same checks, for an executor to run later. One trial of each must pass."""

        def affordable(sizes: Sizes) -> bool:
            small = buckets.ported(self.program, sizes) <= _MOST_CARRIED
            return small and buckets.work(self.program, sizes) <= buckets.INTERPRETABLE

        checked = cases.sizes_by_plan(self.program, tuned, affordable)
        return [found for case in checked if (found := list(self._trials(*case)))]

    def _check(self, compiled: Compiled, plan: int, sizes: Sizes) -> float | None:
        error = None
        for calls in self._attempts(sizes):
            actual = compiled(plan, calls)
            if actual and sizes and (row := self._last_row(calls[0], actual[0], sizes)):
                calls, actual = [row[0]], [row[1]]
            if (expected := self._expected(calls)) is None:
                continue
            errors = _distances(actual, expected, unknown=np.inf)
            error = float(errors.max(initial=0))
            if error <= self.tolerance or (errors <= self._limits(calls, expected)).all():
                return error
        if error is None:
            return None
        raise CompileError(
            f"The compiled code differs from the reference by {error:.3g} of an output's range at "
            f"the sizes {signature.bind(self.program, calls[0])}, where {self.tolerance:g} is "
            "allowed. This is a bug in Luminal; please report it with the graph."
        )

    def _trials(self, plan: int, sizes: Sizes) -> Iterator[Trial]:
        for calls in self._attempts(sizes):
            if (expected := self._expected(calls)) is not None:
                limits = iter(self._limits(calls, expected).tolist())
                named = [{name: next(limits) for name in outputs} for outputs in expected]
                yield Trial(plan, calls, expected, named)
                work = buckets.work(self.program, signature.bind(self.program, calls[0]))
                if work >= _WORTH_SAMPLING and all(x.dtype.is_float for x in self.program.roots):
                    return

    def _attempts(self, sizes: Sizes) -> Iterator[list[Tensors]]:
        for seed in range(_SEEDS):
            refused = any(outputs is None for outputs in self._references.values())
            yield cases.calls(self.program, sizes, seed, blank=seed > 0 and refused)

    def _expected(self, calls: Sequence[Tensors]) -> list[dict[str, Array]] | None:
        if (key := _key(calls)) not in self._references:
            self._references[key] = interpret(self.program, calls)
        return self._references[key]

    def _limits(self, calls: Sequence[Tensors], expected: Sequence[Tensors]) -> Array:
        """For each output of each call."""
        if (key := _key(calls)) not in self._sensitivities:
            self._sensitivities[key] = self._sensitivity(calls, expected)
        return np.asarray(self.tolerance + _MAGNIFIED * self._sensitivities[key])

    def _tolerance(self, dtype: DType) -> float:
        return TOLERANCES[DType.FLOAT16 if self.tf32 and dtype is DType.FLOAT32 else dtype]

    def _last_row(
        self, inputs: Tensors, outputs: Tensors, sizes: Sizes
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
            size = max(self._tolerance(node.dtype) * _NUDGE, float(np.spacing(value.dtype.type(1))))
            # Whole numbers are masks, counts or quantised values, and were not rounded.
            wide = value.astype(np.promote_types(value.dtype, np.float32))
            signs = 2 * rng.integers(2, size=value.shape, dtype=bool).view(np.int8) - 1
            wide *= 1 + signs * (wide != np.rint(wide)) * wide.dtype.type(size)
            return wide.astype(value.dtype, copy=False)

        return _distances(interpret(self.program, calls, nudge), expected, unknown=0)


def _key(calls: Sequence[Tensors]) -> object:
    return tuple((x.shape, hashlib.sha256(x.tobytes()).digest()) for x in calls[0].values())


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
