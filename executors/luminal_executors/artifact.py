"""An artifact is a folder: native code, packed weights, and a manifest that names them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from luminal_executors.errors import ArtifactError

FORMAT = 1
MANIFEST = "artifact.json"

_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True)
class Artifact:
    folder: Path
    manifest: Mapping[str, Any]
    id: str
    """The SHA-256 of the manifest, which holds that of every other file."""

    @classmethod
    def open(cls, folder: str | Path) -> Artifact:
        """Read the manifest, and check that each file is there at its full length."""
        folder = Path(folder).absolute()
        with refusing_damage(folder, OSError):
            text = (folder / MANIFEST).read_bytes()
            manifest = json.loads(text)
            if manifest["format"] != FORMAT:
                raise ArtifactError(
                    f"{folder} has artifact format {manifest['format']}, and this release runs "
                    f"format {FORMAT}. Compile the graph again."
                )
            for name, entry in manifest["files"].items():
                if {"", ".", ".."} & set(name.split("/")):
                    raise ValueError(f"{name!r} is not a path within it")
                if not re.fullmatch("[0-9a-f]{64}", entry["sha256"]):
                    raise ValueError(f"{name} has no SHA-256")
                if (folder / name).stat().st_size != entry["bytes"]:
                    raise ValueError(f"{name} is not {entry['bytes']} bytes long")
            inner = manifest.get("encoder")
            if inner and inner + f"/{MANIFEST}" not in manifest["files"]:
                raise ValueError("its encoder is not among its files")
        return cls(folder, manifest, hashlib.sha256(text).hexdigest())

    @classmethod
    def seal(cls, folder: Path, manifest: Mapping[str, Any]) -> Artifact:
        """Make an artifact of the files in `folder`. It exists once its manifest does."""
        files = {
            path.relative_to(folder).as_posix(): {
                "sha256": digest(path),
                "bytes": path.stat().st_size,
            }
            for path in sorted(folder.rglob("*"))
            if path.is_file() and path != folder / MANIFEST
        }
        draft = folder / f"{MANIFEST}.partial"
        draft.write_text(json.dumps({"format": FORMAT, **manifest, "files": files}, indent=1))
        draft.replace(folder / MANIFEST)
        return cls.open(folder)

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of each file by its relative path, the manifest last."""
        hashes = {name: entry["sha256"] for name, entry in self.manifest["files"].items()}
        return {**hashes, MANIFEST: self.id}

    @property
    def encoder(self) -> Artifact | None:
        """Of a model that listens. Its files are among this one's."""
        inner = self.manifest.get("encoder")
        return Artifact.open(self.folder / inner) if inner else None

    @property
    def nbytes(self) -> int:
        return sum(entry["bytes"] for entry in self.manifest["files"].values())


@contextmanager
def refusing_damage(folder: Path, *more: type[Exception]) -> Iterator[None]:
    """For code that takes a manifest apart, and trusts it to be as the compiler wrote it."""
    kinds: tuple[type[Exception], ...] = (*_MALFORMED, FileNotFoundError, IsADirectoryError, *more)
    try:
        yield
    except kinds as error:
        raise ArtifactError(
            f"{folder} is not a whole artifact ({error}). Compile the graph again."
        ) from error


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
