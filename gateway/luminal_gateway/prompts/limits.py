"""Limits on time and memory that the kernel enforces, whatever code is running.

Time is processor time, so a busy machine fails no request. A timer's signal ends the process.
Only Linux counts mapped memory against a limit, so elsewhere time alone is limited.
"""

import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Limit:
    seconds: float
    more_bytes: int
    timer: int
    signal: int

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with _memory_limit(self.more_bytes) if sys.platform == "linux" else nullcontext():
            signal.setitimer(self.timer, self.seconds)
            try:
                yield
            finally:
                signal.setitimer(self.timer, 0)


@contextmanager
def _memory_limit(more_bytes: int) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize()
    ceilings = (used + more_bytes, *(n for n in before if n != resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_DATA, (min(ceilings), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


WHOLE_JOB = Limit(20, 2 * 2**30, signal.ITIMER_VIRTUAL, signal.SIGVTALRM)
"""Room to load the largest tokenizers, and to encode the longest prompts."""

TEMPLATE_OR_SCHEMA = Limit(1, 256 * 2**20, signal.ITIMER_PROF, signal.SIGPROF)
