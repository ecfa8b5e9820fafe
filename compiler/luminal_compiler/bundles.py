"""Compile all that a bundle's task runs. An encoder is an artifact inside its decoder's."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from luminal.bundle import ENCODER, Bundle
from luminal_compiler.options import Lease, Options, Progress
from luminal_compiler.pipeline import all_or_nothing, compile_program
from luminal_compiler.reporting import report
from luminal_executors import Artifact


def compile_bundle(
    bundle: Bundle,
    folder: Path,
    options: Options,
    *,
    progress: Callable[[Progress], None] | None = None,
    lease: Lease = nullcontext,
) -> Artifact:
    """As `compile_program`. Two graphs share the budget equally."""
    if bundle.encoder is None:
        return compile_program(bundle.main, folder, options, progress=progress, lease=lease)

    def tell(graph: str, done: float, step: Progress) -> None:
        if progress:
            progress(Progress(f"{graph}: {step.stage}", done + step.fraction / 2, step.detail))

    half = replace(options, budget=options.budget / 2)
    with all_or_nothing(folder) as folder:
        decoder = compile_program(
            bundle.main, folder, half, progress=partial(tell, "decoder", 0), lease=lease
        )
        half = replace(half, samples=())  # They are steps.
        compile_program(
            bundle.encoder,
            folder / ENCODER,
            half,
            progress=partial(tell, ENCODER, 0.5),
            lease=lease,
        )
        own, inner = (report.Report.read(place) for place in (folder, folder / ENCODER))
        (folder / report.FILE).write_text(own.including(ENCODER, inner).model_dump_json())
        return Artifact.seal(folder, {**decoder.manifest, "encoder": ENCODER})
