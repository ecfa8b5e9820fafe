"""The object store: immutable files under keys such as `3/graphs/<sha256>`."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from luminal_infra.errors import StartupError, UnavailableError
from luminal_infra.settings import Settings

_KEY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


@dataclass(frozen=True)
class Stored:
    key: str
    size: int
    stored_at: datetime


class Store(Protocol):
    """Each call blocks, and raises `UnavailableError` while the store is out of reach.

    Nobody may write to a file after putting or getting it: it may be the object itself.
    """

    def check(self) -> None:
        """Raise `StartupError` if it cannot be used."""

    def put(self, key: str, source: Path) -> None:
        """Store a file whole and durably, or not at all."""

    def has(self, key: str) -> bool: ...

    def size(self, key: str) -> int | None:
        """None if there is no such object."""

    def get(self, key: str, target: Path) -> None:
        """The target appears whole, or not at all."""

    def list(self, prefix: str = "") -> Iterator[Stored]:
        """All that is below a folder, such as `3/blobs`, in no order."""

    def delete(self, key: str) -> None:
        """An object that is not there is no error."""


def open_store(settings: Settings) -> Store:
    url = settings.store_url
    if url and url.startswith("s3://"):
        from luminal_infra.s3 import S3Store  # boto3 is slow to import.

        return S3Store(url, settings.store_endpoint)
    return FolderStore(settings.store_folder)


@dataclass(frozen=True)
class FolderStore:
    """Files come and go by hard link where they can, so that weights are not copied."""

    root: Path

    def check(self) -> None:
        with suppress(OSError):
            self.root.mkdir(parents=True, exist_ok=True)
        if not (self.root.is_dir() and os.access(self.root, os.W_OK)):
            raise StartupError(f"Cannot write to the object store {self.root}. Choose another.")

    def put(self, key: str, source: Path) -> None:
        target = self._path(key)
        os.utime(source)
        _sync(source)
        _place(source, target)
        _sync(target.parent)

    def has(self, key: str) -> bool:
        return self._path(key).is_file()

    def size(self, key: str) -> int | None:
        try:
            return self._path(key).stat().st_size
        except FileNotFoundError:
            return None

    def get(self, key: str, target: Path) -> None:
        source = self._path(key)
        if not source.is_file():
            raise lost(key)
        _place(source, target)

    def list(self, prefix: str = "") -> Iterator[Stored]:
        folder = self._path(prefix.rstrip("/")) if prefix else self.root
        for file in folder.rglob("[!.]*"):
            with suppress(FileNotFoundError):
                if file.is_file():
                    facts, key = file.stat(), file.relative_to(self.root).as_posix()
                    yield Stored(key, facts.st_size, datetime.fromtimestamp(facts.st_mtime, UTC))

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.root / checked(key)


def checked(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise ValueError(f"Not an object key: {key!r}")
    return key


def lost(key: str) -> UnavailableError:
    return UnavailableError(f"The object store has lost {key}. Restore it from a backup.")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to fill, which becomes the target unless the block fails."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _place(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        try:
            partial.hardlink_to(source)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP):
                raise
            shutil.copyfile(source, partial)
            _sync(partial)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
