"""Graph to artifact: the stages in order."""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from luminal.errors import CompileError
from luminal.ir.node import Node
from luminal.ir.program import Program
from luminal_compiler.buckets import choose_buckets
from luminal_compiler.cpu.target import runnable
from luminal_compiler.cpu.toolchain import Toolchain, find_compiler
from luminal_compiler.estimate import Estimator
from luminal_compiler.extract import EGraph, Extraction
from luminal_compiler.naming import name_axes
from luminal_compiler.options import VERSION, Lease, Options, Progress
from luminal_compiler.partition import Reach
from luminal_compiler.plan import Plan, Planner, size_names
from luminal_compiler.simplify import simplify
from luminal_compiler.verify import Verifier
from luminal_compiler.workshop import Scheduled, Workshop
from luminal_executors import Artifact, host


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
) -> Artifact:
    """Write a verified artifact to `folder`, which must be new or empty."""
    started, tell = time.monotonic(), progress or (lambda _: None)
    toolchain, threads = Toolchain(runnable()[0], find_compiler()), options.threads or host.cores()
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise CompileError(f"{folder} is not empty; compile to a new folder.")
    tell(Progress("rewriting", 0.0))
    buckets, names = choose_buckets(program), size_names(program)
    tuned = [{str(new): sizes[old.name] for old, new in names.items()} for sizes in buckets]

    @cache
    def extract(roots: tuple[Node, ...]) -> Extraction:
        return EGraph(name_axes(simplify(roots), names), options.rules).cheapest(tuned[-1])

    workshop = Workshop(program, folder, toolchain)

    def scheduled(plan: Plan) -> Scheduled:
        spaces = (workshop.space(plan, kernel) for kernel in plan.kernels)
        return Scheduled(plan, {x.kernel: Estimator(x, threads).best() for x in spaces})

    lanes = toolchain.target.lanes
    model = [
        scheduled(Planner(program, extract, sizes, Reach.BETWEEN_WEIGHTS, threads, lanes).plan())
        for sizes in tuned
    ]
    tell(Progress("building", 0.2))
    workshop.stock([x.plan for x in model])
    manifest = workshop.build(model, folder)
    tell(Progress("verifying", 0.8))
    error = Verifier(program, threads).check(folder, manifest, buckets)
    (folder / "source").mkdir()
    for name, text in workshop.files(model).items():
        (folder / "source" / name).write_text(text)
    (folder / "report.json").write_text(
        json.dumps({"error": error, "seconds": time.monotonic() - started})
    )
    return Artifact.seal(folder, {**manifest, "compiler": VERSION})
