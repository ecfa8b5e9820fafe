"""Narrow a program before it is compiled, and afterwards measure what that cost."""

from pathlib import Path

from luminal.errors import CompileError, InputError
from luminal.ir import signature
from luminal.ir.program import Program
from luminal.ir.samples import sample_inputs, trial_step
from luminal_compiler.cpu.target import Target
from luminal_compiler.options import Options
from luminal_compiler.precision.choice import choose_formats, error, limit, run_each
from luminal_compiler.reporting.report import FastReport
from luminal_compiler.trials import Tensors
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.verify import run_compiled
from luminal_compiler.workshop import Manifest


class Fast:
    def __init__(self, program: Program, target: Target, options: Options) -> None:
        self.program, self._formats = program, dict[str, int]()
        self._samples = options.samples or [_made_up(program)]
        self._note = f"{target.name} has no narrow dot products"
        try:
            for inputs in options.samples:
                signature.bind(program, inputs)
        except InputError as fault:
            raise InputError(f"A sample does not fit the graph. {fault}") from None
        self._exact = [x for x in run_each(program, self._samples) if x is not None]
        if len(self._exact) < len(self._samples):
            if options.samples:
                raise InputError("A sample does not fit the graph: an index is out of range.")
            self._note = "the graph refused made-up inputs, so give it samples"
        elif target.words:
            self.program, self._formats = choose_formats(
                program, target.words, self._samples, self._exact
            )
            given = (
                f"{len(options.samples)} given samples" if options.samples else "a made-up input"
            )
            self._note = given if self._formats else f"no contraction could be narrowed on {given}"

    @property
    def verifies(self) -> bool:
        """Whether `report` is the better check of the compiled code, and so the only one.

        Layer after layer of rounding to bytes magnifies any reordering, until the narrowed graph's
        own results are no nearer to the compiled code's than the exact ones are.
        """
        return self.program.paging is not None and bool(self._formats)

    def report(self, folder: Path, manifest: Manifest, threads: int, plans: int) -> FastReport:
        """The error is that of the compiled code itself, in the worst of its `plans`."""
        measured, most = 0.0, limit(self.program)
        measure = "KL divergence" if self.program.paging else "relative error"
        for plan in range(plans) if self._formats else ():
            runs = (run_compiled(folder, manifest, threads, plan, [x]) for x in self._samples)
            outputs = [run[0] if run else None for run in runs]
            measured = max(measured, error(self.program, outputs, self._exact))
        if measured > most:
            raise CompileError(
                f"With narrow arithmetic the outputs have a {measure} of {measured:.3g}, and the "
                f"limit is {most}. Compile with the precision 'exact'."
            )
        return FastReport(
            formats=self._formats, measure=measure, error=measured, limit=most, note=self._note
        )


def _made_up(program: Program) -> Tensors:
    if program.paging is not None:
        return trial_step(program)
    return sample_inputs(program, choose_buckets(program)[:2][-1])
