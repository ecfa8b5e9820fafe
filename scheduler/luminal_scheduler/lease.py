"""Taking turns on a device: an executor for one batch, a search for one measurement."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def lease(folder: Path, device: str) -> Iterator[None]:
    """Hold this machine's device. The kernel frees the lease of a process that dies.

    File locks are not fair, so whoever waits for the device holds the turnstile meanwhile. The
    holder cannot come back in ahead of it, and the two alternate.
    """
    with ExitStack() as held:
        with _locked(folder / f"{device}.turnstile"):
            held.enter_context(_locked(folder / f"{device}.lease"))
        yield


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    descriptor = os.open(file, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may still have the file open.
        os.close(descriptor)
