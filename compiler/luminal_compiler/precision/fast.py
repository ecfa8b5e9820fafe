"""Narrow a program before it is compiled, and afterwards measure what that cost."""

from pathlib import Path

from luminal.errors import CompileError, InputError
from luminal.ir import signature
from luminal.ir.program import Program
from luminal.ir.samples import sample_inputs
from luminal_compiler.cpu.target import Target
from luminal_compiler.options import Options
from luminal_compiler.precision.choice import LIMIT, choose_formats, error, run_each
from luminal_compiler.reporting.report import FastReport
from luminal_compiler.trials import Tensors
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.verify import run_compiled
from luminal_compiler.workshop import Manifest

_PROMPT_TOKENS = 24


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

    def report(self, folder: Path, manifest: Manifest, threads: int) -> FastReport:
        """The error is that of the compiled code itself."""
        measured, measure = 0.0, "KL divergence" if self.program.paging else "relative error"
        if self._formats:
            runs = (run_compiled(folder, manifest, threads, -1, [x]) for x in self._samples)
            measured = error(self.program, [run and run[0] for run in runs], self._exact)
        if measured > LIMIT:
            raise CompileError(
                f"With narrow arithmetic the outputs have a {measure} of {measured:.3g}, and the "
                f"limit is {LIMIT}. Compile with the precision 'exact'."
            )
        return FastReport(
            formats=self._formats, measure=measure, error=measured, limit=LIMIT, note=self._note
        )


def _made_up(program: Program) -> Tensors:
    if program.paging is None:
        return sample_inputs(program, choose_buckets(program)[:2][-1])
    inputs = sample_inputs(program, program.paging.sizes(1, _PROMPT_TOKENS, _PROMPT_TOKENS))
    positions = inputs["positions"] - inputs["positions"][0]
    return inputs | {"positions": positions, "wanted": positions}
