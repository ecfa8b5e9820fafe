"""Run jobs in other processes, so that a sticky error, a crash or a hang costs one job.

A job yields what it finds as it goes, and each finding is on disk at once.
"""

import json
import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

_SPAWN = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
_DYING_SECONDS = 5


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[], Iterator[dict]]
    seconds: int = 0
    """Its limit, if it has one of its own."""


@dataclass(frozen=True)
class Journal:
    """A job has ended once its record has `seconds` or an `error`."""

    folder: Path

    def read(self, name):
        path = self.folder / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def add(self, name, findings):
        draft = self.folder / f"{name}.partial"
        draft.write_text(json.dumps(self.read(name) | findings))
        draft.replace(draft.with_suffix(".json"))

    def has_ended(self, name):
        return not self.read(name).keys().isdisjoint({"seconds", "error"})


def run(jobs, journal, deadline):
    """In order, and in one process for as long as none fails. `deadline` is on `time.monotonic`."""

    def waiting():
        return [job for job in jobs if not journal.has_ended(job.name)]

    while (left := waiting()) and time.monotonic() < deadline:
        process = _SPAWN.Process(target=_work, args=(left, journal))
        process.start()
        try:
            process.join(max(deadline - time.monotonic(), 0))
            status = process.exitcode
        finally:
            process.kill()
            process.join(_DYING_SECONDS)
        # One that raised has said so itself. If none has begun, the first takes the blame.
        begun = [job for job in waiting() if journal.read(job.name)]
        for job in begun or (left[:1] if waiting() == left else []):
            late = status in (None, -signal.SIGALRM)
            cause = "It ran out of time." if late else f"Its process ended with status {status}."
            journal.add(job.name, {"error": cause})
    for job in waiting():
        journal.add(job.name, {"error": "No time was left to start it."})


def _work(jobs, journal):
    for job in jobs:
        started = time.monotonic()
        journal.add(job.name, {"begun": True})
        signal.alarm(job.seconds)  # With no handler, it ends even a process that waits for the GPU.
        try:
            for findings in job.work():
                journal.add(job.name, findings)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            journal.add(job.name, {"error": cause, "traceback": traceback.format_exc()})
            break
        journal.add(job.name, {"seconds": time.monotonic() - started})
    signal.alarm(_DYING_SECONDS)
