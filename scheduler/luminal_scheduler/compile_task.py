"""A compile job as it runs in a Ray worker, on a machine that has the job's device.

Each job starts a new worker, so this module keeps its imports light: it never sees the database.
"""

import os
from collections.abc import Iterator
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from luminal import lmg
from luminal.bundle import MAIN
from luminal.client.records import Allotment, Precision, Progress
from luminal.ir import caches
from luminal_infra.settings import Settings
from luminal_scheduler.allowance import Allowance
from luminal_scheduler.cluster import borrow_device
from luminal_scheduler.devices import DEVICES
from luminal_scheduler.lease import lease
from luminal_scheduler.storage import Storage

_REPORT_EVERY_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    id: int
    build_id: int
    version_id: int
    deployment_id: int
    number: int
    org_id: int
    graph_id: str
    device: str
    precision: Precision
    samples: str | None
    allotment: Allotment | None
    budget: float
    crashes: int
    rebuild: bool
    lane: str


@dataclass(frozen=True)
class Built:
    artifact: str
    compiler: str


def compile_task(job: Job, settings: Settings) -> Iterator[Progress | Built]:
    """Yields progress, and last the stored artifact. The worker must not be used again."""
    # The compiler's threads and child processes inherit this. Going live is the more urgent.
    os.nice(15 if job.budget else 5)
    turn = partial(lease, settings.run_folder, borrow_device(DEVICES[job.device], job.id))
    import luminal_compiler as compiler  # Slow to import, and the gateway has no use for it.

    allowance, storage = Allowance(settings, job.budget), Storage(settings)
    bundle = lmg.read(storage.graph_file(job.org_id, job.graph_id))
    if job.allotment:
        step = caches.resized(bundle.main, job.allotment.cache_pages)
        bundle = replace(bundle, graphs={**bundle.graphs, MAIN: step})
    options = compiler.Options(
        device=job.device,
        budget=job.budget,
        precision=job.precision,
        threads=settings.executor_threads,
        samples=storage.samples(job.org_id, job.samples) if job.samples else (),
        cache=settings.cache_folder / "schedules",
    )
    latest: Progress | None = None

    def note(step: compiler.Progress) -> None:
        nonlocal latest
        latest = Progress(stage=step.stage, fraction=step.fraction, detail=step.detail)

    with storage.scratch() as scratch:
        folder = Path(scratch) / "artifact"
        compiling = allowance.start(
            partial(compiler.compile_bundle, bundle, folder, options, progress=note, lease=turn)
        )
        reported = None
        while not wait([compiling], _REPORT_EVERY_SECONDS).done:
            allowance.check()
            if latest is not None and latest != reported:
                yield (reported := latest)
        compiling.result()
        yield Built(storage.put_artifact(job.org_id, folder), compiler.VERSION)
