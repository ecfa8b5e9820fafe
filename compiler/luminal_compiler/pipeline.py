"""Graph to artifact: the stages in order."""

import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain, repeat
from pathlib import Path
from threading import Event

import numpy as np

from luminal.errors import CompileError
from luminal.ir.program import Program
from luminal_compiler.cpu import roofline
from luminal_compiler.cpu.target import runnable
from luminal_compiler.cpu.toolchain import Toolchain, find_compiler
from luminal_compiler.drafts import Drafts
from luminal_compiler.options import VERSION, Lease, Options, Progress
from luminal_compiler.precision.fast import Fast
from luminal_compiler.reporting import report
from luminal_compiler.reporting.collect import describe_plan
from luminal_compiler.tuning.bench import Bench
from luminal_compiler.tuning.cache import ScheduleCache
from luminal_compiler.tuning.search import Search
from luminal_compiler.verify import Verifier
from luminal_compiler.workshop import Manifest, Scheduled, Workshop
from luminal_executors import Artifact, host

_WORTH_A_ROOFLINE_NS = 50_000


def check_toolchain() -> None:
    """Raise a `CompileError` that names the fix if this machine has no C compiler."""
    find_compiler()


def compile_program(
    program: Program,
    folder: Path,
    options: Options,
    *,
    progress: Callable[[Progress], None] | None = None,
    lease: Lease = nullcontext,
    stop: Event | None = None,
) -> Artifact:
    """Write a verified artifact to `folder`, which must be new or empty. A failure leaves it so.

    Setting `stop`, or Ctrl-C, ends the search early with the best schedules so far.
    """
    toolchain = Toolchain(runnable()[0], find_compiler())
    folder, tell = _empty(folder), progress or (lambda _: None)
    try:
        compilation = _Compilation(program, folder, options, toolchain, tell, lease)
        return compilation.finish(compilation.choose(stop or Event()))
    except BaseException:
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


class _Compilation:
    def __init__(
        self,
        program: Program,
        folder: Path,
        options: Options,
        toolchain: Toolchain,
        tell: Callable[[Progress], None],
        lease: Lease,
    ) -> None:
        self.options, self.tell, self.started = options, tell, time.monotonic()
        self.threads, self.fast = options.threads or host.cores(), None
        if options.precision == "fast":
            tell(Progress("choosing formats", 0.0))
            self.fast = Fast(program, toolchain.target, options)
        self.workshop = Workshop(self.fast.program if self.fast else program, folder, toolchain)
        self.drafts = Drafts(self.workshop, options, self.threads)
        device = f"{host.cpu_name()}, {toolchain.target.name}, {self.threads} threads, {VERSION}"
        cache = ScheduleCache(options.cache, device) if options.cache else None
        self.bench = Bench(self.workshop, self.threads, lease)
        self.search = Search(self.bench, options, cache)

    def choose(self, stop: Event) -> list[Scheduled]:
        """A plan with its schedules for each bucket."""
        budget, search = self.options.budget, self.search
        self.tell(Progress("rewriting", 0.0))
        partitions = self.drafts.partitions(alternatives=budget > 0)
        self.tell(Progress("building", 0.1 if budget else 0.4))
        if not budget:
            return [entrants[0] for entrants in partitions]

        def go_on() -> bool:
            share = np.mean([course.history[-1][1] for course in search.courses])
            detail = f"{search.trials} schedules tried, {1 / share:.2f}× the default's speed"
            self.tell(Progress("searching", 0.15 + 0.75 * min(search.elapsed / budget, 1), detail))
            return not stop.is_set()

        self.workshop.stock([draft.plan for entrants in partitions for draft in entrants])
        return search.run(partitions, go_on)

    def finish(self, model: list[Scheduled]) -> Artifact:
        workshop, folder = self.workshop, self.workshop.folder
        workshop.stock([scheduled.plan for scheduled in model])
        manifest = workshop.build(model, folder)
        self.tell(Progress("verifying", 0.9 if self.options.budget else 0.7))
        verifier = Verifier(workshop.program, self.threads)
        checked = self.fast is not None and self.fast.verifies
        error = None if checked else verifier.check(folder, manifest, self.drafts.buckets)
        record = self._report(model, manifest, error, verifier.tolerance)
        (folder / report.FILE).write_text(record.model_dump_json())
        (folder / "source").mkdir()
        for name, text in workshop.files(model).items():
            (folder / "source" / name).write_text(text)
        return Artifact.seal(folder, {**manifest, "compiler": VERSION})

    def _report(
        self, model: list[Scheduled], manifest: Manifest, error: float | None, tolerance: float
    ) -> report.Report:
        workshop, search, fast, peaks = self.workshop, self.search, self.fast, None
        histories = chain((course.history for course in search.courses), repeat([]))
        measured = zip(model, self.bench.profile(model, manifest), histories, strict=False)
        plans = [describe_plan(workshop, *facts) for facts in measured]
        if max(plan.ns for plan in plans) > _WORTH_A_ROOFLINE_NS:
            with self.bench.lease():
                flops, nbytes = roofline.measure(workshop.toolchain, self.threads)
            peaks = report.Roofline(flops_per_ns=flops, bytes_per_ns=nbytes)
        return report.Report(
            cpu=host.cpu_name(),
            target=workshop.toolchain.target.name,
            threads=self.threads,
            fast=fast.report(workshop.folder, manifest, self.threads, len(model)) if fast else None,
            budget=self.options.budget,
            compile_seconds=time.monotonic() - self.started,
            search_seconds=search.seconds,
            trials=search.trials,
            failed_trials=search.failures,
            error=error,
            tolerance=tolerance,
            roofline=peaks,
            plans=plans,
        )


def _empty(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CompileError(
            f"Cannot make {folder} ({error.strerror}); name another folder."
        ) from None
    if any(folder.iterdir()):
        raise CompileError(f"{folder} is not empty; compile to a new folder.")
    return folder.absolute()
