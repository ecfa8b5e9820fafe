"""The most memory that some processes take together."""

import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class Peak:
    nbytes: int = 0


@contextmanager
def watched(processes, size, every):
    """Adds up `size(process)` over `processes()`, with `every` seconds between the samples."""
    peak, done = Peak(), threading.Event()

    def watch():
        while not done.wait(every):
            with suppress(psutil.Error, OSError):
                peak.nbytes = max(peak.nbytes, sum(map(size, processes())))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def resident(process):
    return process.memory_info().rss


def anonymous(process):
    """Resident, and not a file's pages, which the kernel can drop and processes share."""
    status = Path(f"/proc/{process.pid}/status").read_bytes()
    return 1024 * sum(map(int, re.findall(rb"Rss(?:Anon|Shmem):\s*(\d+) kB", status)))
