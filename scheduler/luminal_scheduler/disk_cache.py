"""This machine's copies of stored things, shared by its processes and bounded by bytes.

An entry is a folder. It appears whole, by a rename; its time of change is that of its last use;
and whoever uses it holds a shared lock on it, which ends with the process.
"""

import fcntl
import os
import shutil
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 30  # For one who was given only a path to open it.


class Entry:
    """A folder that is locked for as long as this object lives."""

    def __init__(self, folder: Path, lock: int) -> None:
        self.folder = folder
        descriptor = os.open(folder, os.O_RDONLY)
        self.release = weakref.finalize(self, os.close, descriptor)
        try:
            fcntl.flock(descriptor, lock)
        except OSError:
            self.release()
            raise

    def keep_for(self, user: object) -> None:
        weakref.finalize(user, lambda: self.release())  # The closure keeps this object alive.


class DiskCache:
    def __init__(self, root: Path, capacity: int, clock: Callable[[], float] = time.time) -> None:
        self._root = root
        self._capacity = capacity
        self._clock = clock

    def get(self, key: str, fill: Callable[[Path], object]) -> Entry:
        """The entry `ORG/KIND/NAME`. If it is not there, `fill` is given an empty folder for it."""
        folder = self._root / key
        while not (entry := self._use(folder, fcntl.LOCK_SH)):
            self._fill(folder, fill)
        return entry

    def __iter__(self) -> Iterator[str]:
        return (folder.relative_to(self._root).as_posix() for folder in list(self._folders()))

    def discard(self, key: str) -> bool:
        """Remove an entry, unless it is in use."""
        folder = self._root / key
        try:
            entry = Entry(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Under another name, what a crash leaves of it is not taken for whole.
            doomed = folder.rename(folder.with_name(f".{time.time_ns()}"))
        except (FileNotFoundError, BlockingIOError):
            return False
        shutil.rmtree(doomed, ignore_errors=True)
        entry.release()
        return True

    def trim(self) -> None:
        """Remove the least recently used until the rest fits, or is in use."""
        found = []
        for folder in self._folders():
            with suppress(FileNotFoundError):
                nbytes = sum(file.stat().st_size for file in _own_files(folder))
                found.append((folder.stat().st_mtime, nbytes, folder))
        excess = sum(nbytes for _, nbytes, _ in found) - self._capacity
        for used_at, nbytes, folder in sorted(found):
            if excess <= 0 or used_at > self._clock() - _GRACE_SECONDS:
                break
            if nbytes and self.discard(folder.relative_to(self._root).as_posix()):
                excess -= nbytes

    def _folders(self) -> Iterator[Path]:
        return self._root.glob("[0-9]*/*/*/")

    def _use(self, folder: Path, lock: int) -> Entry | None:
        try:
            entry = Entry(folder, lock)
            os.utime(folder, (self._clock(),) * 2)  # This fails if it went while we waited.
        except FileNotFoundError:
            return None
        return entry

    def _fill(self, folder: Path, fill: Callable[[Path], object]) -> None:
        """All who want the same entry meet at its draft's lock, so it is fetched once."""
        draft = folder.with_name(f".{folder.name}")
        draft.mkdir(parents=True, exist_ok=True)
        if not (entry := self._use(draft, fcntl.LOCK_EX)):
            return
        try:
            if folder.exists():
                return
            _empty(draft)  # A process may have died here.
            fill(draft)
            for file in (copies := _own_files(draft)):
                with file.open("rb") as stream:
                    os.fsync(stream.fileno())
            os.utime(draft, (self._clock(),) * 2)
            draft.rename(folder)
        except Exception:
            _empty(draft)
            raise
        finally:
            entry.release()
        if copies:
            self.trim()


def is_link(file: Path) -> bool:
    """A hard link to the store is the stored file itself, and takes no room of its own."""
    return file.stat().st_nlink > 1


def _own_files(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file() and not is_link(file)]


def _empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
