"""The platform's processes on this machine: one platform per home, and none left behind.

Ray's workers can outlive a killed parent, so the platform records its family as it runs. A
process is known by its id and its start time together: an id alone may have been reused.
"""

import ctypes
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from luminal_infra.errors import StartupError

_RECORD_EVERY_SECONDS = 5.0
_PR_SET_CHILD_SUBREAPER = 36
_log = logging.getLogger(__name__)


class Family:
    """The main process that holds `folder`'s lock, and its descendants."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._record = folder / "processes.json"
        self._lock = FileLock(folder / "platform.lock")
        self._recording = threading.Lock()

    @contextmanager
    def lead(self) -> Iterator[None]:
        """Be the main process. What an earlier one left is ended first, and our own at the end."""
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=1)
        except Timeout:
            raise StartupError(
                f"Luminal is already running from {self._folder.parent}. See it with "
                "`luminal status`, stop it with `luminal down`, or set another LUMINAL_HOME."
            ) from None
        if sys.platform == "linux":  # Orphans become our children, and so stay in sight.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        done = threading.Event()
        recorder = threading.Thread(target=self._keep_recording, args=(done,), daemon=True)
        try:
            self._end_recorded()
            self.record()
            recorder.start()
            yield
        finally:
            done.set()
            if recorder.is_alive():
                recorder.join()
            self.end_descendants()
            self._lock.release()

    def wait_for(self, child: int) -> int:
        """Its exit code. Orphans that end meanwhile are collected too."""
        while (ended := os.wait())[0] != child:
            pass
        return os.waitstatus_to_exitcode(ended[1])

    def end_descendants(self) -> None:
        self.record()
        with self._recording:
            kill_descendants()  # The record may have had no room.
            self._end_recorded()

    def record(self) -> None:
        with self._recording:
            me = psutil.Process()
            # Those recorded before stay: an orphan is no longer among the descendants.
            family = {me, *me.children(recursive=True), *self._recorded()}
            started = {}
            for process in family:
                with suppress(psutil.Error):
                    started[process.pid] = process.create_time()
            partial = self._record.with_suffix(".partial")
            try:
                partial.write_text(json.dumps({"main": me.pid, "started": started}))
                partial.replace(self._record)
            except OSError as error:
                _log.warning("Cannot record the processes: %s", error)

    def stop(self, then: Callable[[], None] = lambda: None, patience: float = 30.0) -> bool:
        """End the family from outside, and return whether any of it was alive.

        `then` runs once all are gone, and before another can start.
        """
        if not self._folder.exists():
            return False
        alive = self._recorded()
        main = [process for process in alive if process.pid == self._read()[0]]
        for process in main:
            with suppress(psutil.Error):
                process.terminate()
        _wait(main, patience)
        _kill(main)
        try:
            with self._lock.acquire(timeout=5):
                self._end_recorded()
                then()
        except Timeout:
            raise StartupError(
                f"A process that is not on record holds {self._lock.lock_file}. If the platform "
                "was just starting, run `luminal down` again."
            ) from None
        return bool(alive)

    def _keep_recording(self, done: threading.Event) -> None:
        while not done.wait(_RECORD_EVERY_SECONDS):
            self.record()

    def _end_recorded(self) -> None:
        _kill(process for process in self._recorded() if process.pid != os.getpid())
        self._record.unlink(missing_ok=True)

    def _read(self) -> tuple[int | None, dict[str, float]]:
        try:
            record = json.loads(self._record.read_text())
        except (FileNotFoundError, ValueError):  # A power cut may empty it, and ends them all.
            return None, {}
        return record["main"], record["started"]

    def _recorded(self) -> list[psutil.Process]:
        found = []
        for pid, started in self._read()[1].items():
            with suppress(psutil.Error):
                process = psutil.Process(int(pid))
                # A start time is derived from the boot time, which moves as the clock is trimmed.
                if abs(process.create_time() - started) < 2 and _alive(process):
                    found.append(process)
        return found


def kill_descendants() -> None:
    """All that this process has started, and all that they have."""
    _kill(psutil.Process().children(recursive=True))


def _kill(processes: Iterable[psutil.Process]) -> None:
    doomed = set(processes)
    for process in list(doomed):
        with suppress(psutil.Error):
            doomed.update(process.children(recursive=True))
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
    _wait(doomed, 10)


def _wait(processes: Iterable[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in processes:
        while _alive(process) and time.monotonic() < deadline:
            time.sleep(0.02)


def _alive(process: psutil.Process) -> bool:
    """A zombie is dead: in a container, nobody may ever collect it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
