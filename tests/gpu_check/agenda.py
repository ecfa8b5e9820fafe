"""What runs when. One process at a time is timed, while `torch.compile` uses the other cores."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.gpu_check import bundle, ceilings, jobs, rivals, small, summary, tuning
from tests.gpu_check.jobs import Job, Journal

# The shares of the whole time by which each stage must end, so that none can starve the next.
_SMALL, _RIVALS_LOADED, _OURS, _EAGER = 0.25, 0.3, 0.7, 0.8
_SMALL_SECONDS, _CASE_SECONDS = 45, 120


def follow(bench, started, seconds):
    """All findings. It returns within `seconds` of `started`, which is on `time.monotonic`."""
    index, journal = bundle.index(bench.bundle), Journal(bench.scratch)
    folder = bench.bundle / "small"
    checks = [Job(x, partial(small.check, folder / x), _SMALL_SECONDS) for x in index["small"]]
    if "decoder" in index["small"]:
        sampler = partial(small.check_sampler, folder / "decoder")
        checks.append(Job("sampler", sampler, _SMALL_SECONDS))
    cases = dict(_cases(bench, index))
    ours = [Job("ceilings", partial(ceilings.measure, bench), _CASE_SECONDS), *cases]
    eager, compiled = (
        [job for found in cases.values() for job in found[kind].values()]
        for kind in ("eager", "compiled")
    )

    def stage(title, work, share):
        print(f"{time.monotonic() - started:3.0f} s: {title}", flush=True)
        jobs.run(work, journal, started + share * seconds)

    # Each would otherwise start a compiler for every core.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    with ThreadPoolExecutor(len(compiled) or 1) as pool, rivals.turn(bench) as take_turn:
        take_turn()
        waits = [pool.submit(jobs.run, [job], journal, started + seconds) for job in compiled]
        stage("small cases", checks, _SMALL)
        while time.monotonic() < started + _RIVALS_LOADED * seconds and not all(
            "options" in journal.read(job.name) or journal.has_ended(job.name) for job in compiled
        ):
            time.sleep(0.2)  # They are still drawing their weights on the GPU.
        stage("ceilings, big models and their candidates", ours, _OURS)
        stage("PyTorch eager", eager, _EAGER)
        print(f"{time.monotonic() - started:3.0f} s: torch.compile", flush=True)
    for wait in waits:
        wait.result()
    return {
        "small": {job.name: journal.read(job.name) for job in checks},
        "ceilings": journal.read("ceilings"),
        "cases": {job.name: _record(journal, job, found) for job, found in cases.items()},
    }


def _cases(bench, index):
    """Each with its rivals, by kind and form."""
    for name in index["models"]:
        model = bundle.model(bench.bundle, name)
        for number, case in enumerate(model["cases"]):
            sizes = (f"{k}={n}" for k, n in case["sizes"].items() if k not in ("listed", "wanted"))
            title, arguments = " ".join([name, *sizes]), (bench, name, number)
            found = {
                kind.__name__: {
                    str(form): Job(
                        f"{title} {kind.__name__} {form}", partial(kind, *arguments, form), limit
                    )
                    for form in rivals.forms(model, case, index["capability"])
                }
                for kind, limit in ((rivals.eager, _CASE_SECONDS), (rivals.compiled, 0))
            }
            yield Job(title, partial(tuning.check, *arguments), _CASE_SECONDS), found


def _record(journal, job, found):
    record = journal.read(job.name)
    for kind, forms in found.items():
        record[kind] = {form: journal.read(rival.name) for form, rival in forms.items()}
    return record | {"slowest": summary.slowest(record)}
