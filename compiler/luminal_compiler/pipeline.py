"""Graph to artifact: the stages in order."""

import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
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
from luminal_compiler.workshop import Scheduled, Workshop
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
    folder = _empty(folder)
    try:
        return _compile(program, folder, options, progress or (lambda _: None), lease, stop)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        raise


def _compile(
    program: Program,
    folder: Path,
    options: Options,
    tell: Callable[[Progress], None],
    lease: Lease,
    stop: Event | None,
) -> Artifact:
    started = time.monotonic()
    toolchain, threads = Toolchain(runnable()[0], find_compiler()), options.threads or host.cores()
    fast = None
    if options.precision == "fast":
        tell(Progress("choosing formats", 0.0))
        fast = Fast(program, toolchain.target, options)
        program = fast.program
    workshop = Workshop(program, folder, toolchain)
    bench = Bench(workshop, threads, lease)
    tell(Progress("rewriting", 0.0))
    drafts = Drafts(workshop, options, threads)
    partitions = drafts.partitions(alternatives=options.budget > 0)
    tell(Progress("building", 0.1 if options.budget else 0.4))
    workshop.stock([draft.plan for entrants in partitions for draft in entrants])
    model = [entrants[0] for entrants in partitions]
    device = f"{host.cpu_name()}, {toolchain.target.name}, {threads} threads, version {VERSION}"
    search = Search(bench, options, ScheduleCache(options.cache, device) if options.cache else None)

    def go_on() -> bool:
        share = np.mean([course.history[-1][1] for course in search.courses])
        detail = f"{search.trials} schedules tried, {1 / share:.2f}× the default's speed"
        tell(Progress("searching", 0.15 + 0.75 * min(search.elapsed / options.budget, 1), detail))
        return stop is None or not stop.is_set()

    if options.budget:
        model = search.run(partitions, go_on)
    searched = search.elapsed
    workshop.stock([scheduled.plan for scheduled in model])
    manifest = workshop.build(model, workshop.folder)
    tell(Progress("verifying", 0.9 if options.budget else 0.7))
    verifier = Verifier(program, threads)
    error = verifier.check(workshop.folder, manifest, drafts.buckets)
    histories = [course.history for course in search.courses] + [[]] * len(model)
    plans = [
        describe_plan(workshop, scheduled, kernel_ns, history)
        for scheduled, kernel_ns, history in zip(
            model, bench.profile(model, manifest), histories, strict=False
        )
    ]
    peaks = None
    if max(plan.ns for plan in plans) > _WORTH_A_ROOFLINE_NS:
        with lease():
            flops, nbytes = roofline.measure(toolchain, threads)
        peaks = report.Roofline(flops_per_ns=flops, bytes_per_ns=nbytes)
    record = report.Report(
        cpu=host.cpu_name(),
        target=toolchain.target.name,
        threads=threads,
        fast=fast.report(folder, manifest, threads) if fast else None,
        budget=options.budget,
        compile_seconds=time.monotonic() - started,
        search_seconds=searched,
        trials=search.trials,
        failed_trials=search.failures,
        error=error,
        tolerance=verifier.tolerance,
        roofline=peaks,
        plans=plans,
    )
    _write_records(workshop, model, record)
    return Artifact.seal(workshop.folder, {**manifest, "compiler": VERSION})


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


def _write_records(workshop: Workshop, model: list[Scheduled], record: report.Report) -> None:
    (workshop.folder / "source").mkdir()
    for name, text in workshop.files(model).items():
        (workshop.folder / "source" / name).write_text(text)
    (workshop.folder / report.FILE).write_text(record.model_dump_json())
