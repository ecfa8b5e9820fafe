"""The object store: immutable files under keys such as `3/graphs/<sha256>`."""

import errno
import os
import re
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from luminal_infra.errors import UnavailableError

_KEY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


@dataclass(frozen=True)
class FolderStore:
    """Files come and go by hard link where they can, so that weights are not copied.

    Nobody may therefore write to a file after putting or getting it.
    """

    root: Path

    def put(self, key: str, source: Path) -> None:
        """Store a file whole and durably, or not at all."""
        target = self._path(key)
        _sync(source)
        _place(source, target)
        _sync(target.parent)

    def has(self, key: str) -> bool:
        return self._path(key).is_file()

    def get(self, key: str, target: Path) -> None:
        source = self._path(key)
        if not source.is_file():
            raise UnavailableError(f"The object store has lost {key}. Restore it from a backup.")
        _place(source, target)

    def _path(self, key: str) -> Path:
        if not _KEY.fullmatch(key):
            raise ValueError(f"Not an object key: {key!r}")
        return self.root / key


def _place(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        try:
            partial.hardlink_to(source)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.ENOTSUP):
                raise
            shutil.copyfile(source, partial)
            _sync(partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
