"""The time and the memory that one compile job may take."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

import psutil

from luminal.errors import CompileError
from luminal_executors import host
from luminal_infra.processes import kill_descendants
from luminal_infra.settings import Settings


class Allowance:
    """For this process and all that it starts, from now."""

    def __init__(self, settings: Settings, budget: float) -> None:
        self._seconds = settings.max_compile_seconds
        self._deadline = time.monotonic() + budget + self._seconds
        self._bytes = settings.max_compile_bytes or host.memory_bytes() * 3 // 4

    def start(self, work: Callable[[], object]) -> Future[object]:
        """In a thread that nothing waits for, since only the end of the process can stop it."""
        future = Future[object]()

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        Thread(target=run, daemon=True).start()
        return future

    def check(self) -> None:
        """Once it is used up, end the child processes and raise."""
        if time.monotonic() > self._deadline:
            limit, setting = f"{self._seconds:,g} s beyond its budget", "SECONDS"
        elif _own_bytes() > self._bytes:
            limit, setting = f"{self._bytes / 1e9:,.3g} GB of memory", "BYTES"
        else:
            return
        kill_descendants()
        raise CompileError(
            f"Compiling took more than {limit}. Deploy a smaller graph, or smaller fixed sizes, or "
            f"have the operator raise LUMINAL_MAX_COMPILE_{setting}."
        )


def _own_bytes() -> int:
    """Mapped files do not count, since the system can take their pages back."""
    total, this = 0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total
