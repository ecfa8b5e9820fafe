"""Graphs and artifacts in the object store, and their copies on this machine's disk.

Every key starts with the organisation, so that equal content is never shared between two.
"""

import json
import tempfile
from pathlib import Path

from luminal.client.samples import read_samples
from luminal.ir.dtypes import Array
from luminal_executors import Artifact
from luminal_infra.errors import NotFoundError
from luminal_infra.settings import Settings
from luminal_infra.store import FolderStore


class Storage:
    def __init__(self, settings: Settings) -> None:
        self._store = FolderStore(settings.store_folder)
        self._cache = settings.cache_folder
        self._scratch = settings.scratch_folder

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """A folder on the store's file system, from which files move in without a copy."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)

    def put_graph(self, org_id: int, graph_id: str, file: Path) -> None:
        self._store.put(f"{org_id}/graphs/{graph_id}.lmg", file)

    def graph_file(self, org_id: int, graph_id: str) -> Path:
        return self._cached(f"{org_id}/graphs/{graph_id}.lmg")

    def put_tokenizer(self, org_id: int, graph_id: str, tokenizer: bytes) -> None:
        """Apart from its graph, which an executor has no other use for."""
        self._put_bytes(f"{org_id}/tokenizers/{graph_id}.json", tokenizer)

    def tokenizer(self, org_id: int, graph_id: str) -> bytes:
        return self._cached(f"{org_id}/tokenizers/{graph_id}.json").read_bytes()

    def put_samples(self, org_id: int, samples_id: str, file: Path) -> None:
        self._store.put(f"{org_id}/samples/{samples_id}", file)

    def samples(self, org_id: int, samples_id: str) -> list[dict[str, Array]]:
        if not self._store.has(key := f"{org_id}/samples/{samples_id}"):
            raise NotFoundError(f"No samples {samples_id!r}; upload them with POST /api/samples.")
        return read_samples(self._cached(key))

    def put_artifact(self, org_id: int, folder: Path) -> str:
        """Files go in by their content, so that two schedules share their equal weights."""
        artifact = Artifact.open(folder)
        for name, digest in artifact.files.items():
            if not self._store.has(key := f"{org_id}/blobs/{digest}"):
                self._store.put(key, folder / name)
        listing = json.dumps(dict(artifact.files)).encode()
        self._put_bytes(f"{org_id}/artifacts/{artifact.id}.json", listing)
        return artifact.id

    def artifact(self, org_id: int, artifact_id: str) -> Artifact:
        key = f"{org_id}/artifacts/{artifact_id}"
        folder = self._cache / key
        for name, digest in json.loads(self._cached(f"{key}.json").read_bytes()).items():
            if not (folder / name).exists():
                self._store.get(f"{org_id}/blobs/{digest}", folder / name)
        return Artifact.open(folder)

    def _put_bytes(self, key: str, content: bytes) -> None:
        with self.scratch() as scratch:
            (file := Path(scratch) / "content").write_bytes(content)
            self._store.put(key, file)

    def _cached(self, key: str) -> Path:
        if not (file := self._cache / key).exists():
            self._store.get(key, file)
        return file
