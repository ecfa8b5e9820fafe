"""Narrow a program before it is compiled, and afterwards measure what that cost."""

from pathlib import Path

from luminal.errors import CompileError, InputError
from luminal.ir import interpreter
from luminal.ir.program import Program
from luminal.ir.samples import sample_inputs
from luminal_compiler.cpu.target import Target
from luminal_compiler.options import Options
from luminal_compiler.precision.choice import LIMIT, choose_formats, error
from luminal_compiler.reporting.report import FastReport
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.verify import run_compiled
from luminal_compiler.workshop import Manifest


class Fast:
    def __init__(self, program: Program, target: Target, options: Options) -> None:
        self.program, self._formats = program, dict[str, int]()
        self._samples = options.samples or [sample_inputs(program, choose_buckets(program)[:2][-1])]
        self._note = f"{target.name} has no narrow dot products"
        try:
            self._exact = [interpreter.run(program, inputs) for inputs in self._samples]
        except InputError as fault:
            if options.samples:
                raise InputError(f"A sample does not fit the graph. {fault}") from None
            self._note = "the graph refused made-up inputs, so give it samples"
            return
        if target.words:
            self.program, self._formats = choose_formats(
                program, target.words, self._samples, self._exact
            )
            given = (
                f"{len(options.samples)} given samples" if options.samples else "a made-up input"
            )
            self._note = given if self._formats else f"no contraction could be narrowed on {given}"

    def report(self, folder: Path, manifest: Manifest, threads: int) -> FastReport:
        """The error is that of the compiled code itself."""
        measured = 0.0
        if self._formats:
            runs = (run_compiled(folder, manifest, threads, -1, [x]) for x in self._samples)
            measured = error([outputs[0] for outputs in runs if outputs], self._exact)
        if measured > LIMIT:
            raise CompileError(
                f"With narrow arithmetic the outputs are off by {measured:.3g}, and the limit is "
                f"{LIMIT}. Compile with the precision 'exact'."
            )
        return FastReport(formats=self._formats, error=measured, limit=LIMIT, note=self._note)
