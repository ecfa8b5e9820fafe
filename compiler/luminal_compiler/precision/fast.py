"""Narrow a program before it is compiled, and afterwards measure what that cost."""

from collections.abc import Sequence

from luminal.errors import CompileError, InputError
from luminal.ir import signature
from luminal.ir.program import Program
from luminal_compiler import cases
from luminal_compiler.backend import Backend
from luminal_compiler.precision.choice import TF32, choose_formats, run_each
from luminal_compiler.precision.yardsticks import yardstick_for
from luminal_compiler.reporting.report import FastReport
from luminal_compiler.trials import Tensors
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.verify import Compiled
from luminal_executors.cuda.verification import Trial


class Fast:
    def __init__(self, program: Program, backend: Backend, samples: Sequence[Tensors]) -> None:
        self.program, self._formats = program, dict[str, int]()
        self._yardstick = yardstick_for(program)
        self._samples = samples or cases.calls(program, choose_buckets(program)[:2][-1])[:1]
        self._note = "this device has no narrow dot products"
        try:
            for inputs in samples:
                signature.bind(program, inputs)
        except InputError as fault:
            raise InputError(f"A sample does not fit the graph. {fault}") from None
        self._exact = [x for x in run_each(program, self._samples) if x is not None]
        if len(self._exact) < len(self._samples):
            if samples:
                raise InputError("A sample does not fit the graph: an index is out of range.")
            self._note = "the graph refused made-up inputs, so give it samples"
        elif words := backend.machine.words:
            self.program, self._formats = choose_formats(
                program,
                words,
                self._samples,
                self._exact,
                tf32=backend.has_tf32,
                gpu=backend.machine.gpu,
            )
            given = f"{len(samples)} given samples" if samples else "a made-up input"
            self._note = given if self._formats else f"no contraction could be narrowed on {given}"

    @property
    def tf32(self) -> bool:
        """Whether the float32 dots that remain in `program` may run in tf32."""
        return TF32 in self._formats

    @property
    def suffices(self) -> bool:
        """Whether the compiled code needs no other check than this one."""
        return self._yardstick.suffices and bool(self._formats)

    def check(self, compiled: Compiled, plans: int) -> float:
        """The error of the compiled code itself, in the worst of its `plans`."""
        measured, yardstick = 0.0, self._yardstick
        for plan in range(plans) if self._formats else ():
            runs = (compiled(plan, [inputs]) for inputs in self._samples)
            outputs = [run[0] if run else None for run in runs]
            measured = max(measured, yardstick.error(outputs, self._exact))
        if measured > yardstick.limit:
            raise CompileError(
                f"With narrow arithmetic the outputs have a {yardstick.name} of {measured:.3g}, "
                f"and the limit is {yardstick.limit}. Compile with the precision 'exact'."
            )
        return measured

    def trials(self, plans: int) -> list[list[Trial]]:
        """The same check, for an executor to run later."""
        limits = [dict.fromkeys(self.program.outputs, self._yardstick.limit)]
        return [
            [Trial(plan, [inputs], [exact], limits, self._yardstick.measure)]
            for plan in range(plans if self._formats else 0)
            for inputs, exact in zip(self._samples, self._exact, strict=True)
        ]

    def report(self, error: float | None) -> FastReport:
        name, limit = self._yardstick.name, self._yardstick.limit
        return FastReport(
            formats=self._formats, measure=name, error=error, limit=limit, note=self._note
        )
