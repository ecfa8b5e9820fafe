"""Graph to artifact: the stages in order."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from threading import Event

import numpy as np

from luminal.errors import CompileError
from luminal.ir.program import Program
from luminal_compiler import limits
from luminal_compiler.backend import Backend
from luminal_compiler.cpu.toolchain import find_compiler
from luminal_compiler.cpu.workshop import cpu_backend
from luminal_compiler.cuda.workshop import cuda_backend
from luminal_compiler.drafts import Drafts
from luminal_compiler.options import VERSION, Lease, Options, Progress
from luminal_compiler.precision.fast import Fast
from luminal_compiler.reporting import report
from luminal_compiler.reporting.collect import describe_plan
from luminal_compiler.tuning import forecast
from luminal_compiler.tuning.bench import Bench
from luminal_compiler.tuning.cache import ScheduleCache
from luminal_compiler.tuning.search import Search, Tally
from luminal_compiler.verify import Verifier
from luminal_compiler.workshop import Manifest, Scheduled
from luminal_executors import Artifact, host
from luminal_executors.cuda import verification
from luminal_executors.gpus import GPUS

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
    """Write an artifact to `folder`, which must be new or empty. A failure leaves it so.

    It is verified here if this machine has its device, and otherwise when it is first loaded.
    Setting `stop`, or Ctrl-C, ends the search early with the best schedules so far.
    """
    limits.check(program)
    backend, tell = _backend(options), progress or (lambda _: None)
    with all_or_nothing(folder) as folder, limits.within_memory():
        compilation = _Compilation(program, folder, options, backend, tell, lease)
        return compilation.finish(*compilation.choose(stop or Event()))


@contextmanager
def all_or_nothing(folder: Path) -> Iterator[Path]:
    folder = _empty(folder)
    try:
        yield folder
    except BaseException:
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def _backend(options: Options) -> Backend:
    if gpu := GPUS.get(options.device):
        return cuda_backend(gpu)
    return cpu_backend(options.threads or host.cores())


@dataclass(frozen=True)
class _Findings:
    """What is known of the finished code. An error is None if it was not measured."""

    kernel_ns: list[list[float]]
    error: float | None = None
    narrow_error: float | None = None
    pending_checks: int = 0


class _Compilation:
    def __init__(
        self,
        program: Program,
        folder: Path,
        options: Options,
        backend: Backend,
        tell: Callable[[Progress], None],
        lease: Lease,
    ) -> None:
        self.options, self.backend, self.tell, self.lease = options, backend, tell, lease
        self.started, self.fast, tf32 = time.monotonic(), None, False
        if options.precision == "fast":
            tell(Progress("choosing formats", 0.0))
            self.fast = Fast(program, backend, options.samples)
            program, tf32 = self.fast.program, self.fast.tf32
        self.workshop = backend.workshop(program, folder, tf32)
        self.verifier = Verifier(program, tf32)
        self.drafts = Drafts(self.workshop, backend, options.rules)
        self.bench = Bench(self.workshop, backend.open, lease) if backend.open else None

    def choose(self, stop: Event) -> tuple[list[Scheduled], Tally]:
        """A plan with its schedules for each bucket."""
        options, budget = self.options, self.options.budget
        self.tell(Progress("rewriting", 0.0))
        partitions = self.drafts.partitions(alternatives=budget > 0)
        self.tell(Progress("building", 0.1 if budget else 0.4))
        if not budget or self.bench is None:
            return [forecast.likeliest(self.workshop, x) for x in partitions], Tally()
        device = f"{self.backend.title}, {VERSION}"
        cache = ScheduleCache(options.cache, device) if options.cache else None
        search = Search(self.bench, options, cache)

        def go_on() -> bool:
            share = np.mean([course.history[-1][1] for course in search.courses])
            detail = f"{search.tally.trials} schedules tried, {1 / share:.2f}× the default's speed"
            self.tell(Progress("searching", 0.15 + 0.75 * min(search.elapsed / budget, 1), detail))
            return not stop.is_set()

        self.workshop.stock([draft.plan for entrants in partitions for draft in entrants])
        with closing(self.bench):
            return search.run(partitions, go_on), search.tally

    def finish(self, model: list[Scheduled], tally: Tally) -> Artifact:
        workshop, folder = self.workshop, self.workshop.folder
        workshop.stock([scheduled.plan for scheduled in model])
        manifest = workshop.build(model, folder)
        stage = "verifying" if self.bench else "preparing trials"
        self.tell(Progress(stage, 0.9 if self.options.budget else 0.7))
        if self.bench:
            findings = self._measure(self.bench, model, manifest)
        else:
            manifest["trials"] = verification.store(folder, self._trials(len(model)))
            estimates = [forecast.kernel_ns(workshop, scheduled) for scheduled in model]
            findings = _Findings(estimates, pending_checks=len(manifest["trials"]))
        (folder / report.FILE).write_text(self._report(model, tally, findings).model_dump_json())
        return Artifact.seal(folder, {**manifest, "compiler": VERSION})

    def _measure(self, bench: Bench, model: list[Scheduled], manifest: Manifest) -> _Findings:
        fast, compiled = self.fast, partial(bench.outputs, manifest)
        with closing(bench):
            error = self.verifier.check(compiled, self.drafts.buckets) if self._interprets else None
            narrow_error = fast.check(compiled, len(model)) if fast else None
            return _Findings(bench.profile(model, manifest), error, narrow_error)

    def _trials(self, plans: int) -> list[list[verification.Trial]]:
        trials = self.verifier.trials(self.drafts.buckets) if self._interprets else []
        return trials + (self.fast.trials(plans) if self.fast else [])

    @property
    def _interprets(self) -> bool:
        """Whether the code is held to the interpreter's results for the graph that was compiled."""
        return self.fast is None or not self.fast.suffices

    def _report(self, model: list[Scheduled], tally: Tally, findings: _Findings) -> report.Report:
        measured, peaks = self.bench is not None, None
        facts = zip(model, findings.kernel_ns, chain(tally.histories, repeat([])), strict=False)
        plans = [describe_plan(self.workshop, *each, measured=measured) for each in facts]
        if max(plan.ns for plan in plans) > _WORTH_A_ROOFLINE_NS:
            with self.lease():
                peaks = self.workshop.roofline()
        return report.Report(
            device=self.backend.title,
            measured=measured,
            pending_checks=findings.pending_checks,
            fast=self.fast.report(findings.narrow_error) if self.fast else None,
            budget=self.options.budget,
            compile_seconds=time.monotonic() - self.started,
            search_seconds=tally.seconds,
            trials=tally.trials,
            failed_trials=tally.failures,
            spilled_trials=tally.spills,
            error=findings.error,
            tolerance=self.verifier.tolerance,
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
