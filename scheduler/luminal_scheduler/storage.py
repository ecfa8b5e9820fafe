"""Graphs and artifacts in the object store, and their copies on this machine's disk.

Every key starts with the organisation, so that equal content is never shared between two. A graph
is a list of pieces and an artifact a list of blobs, and both of those are named by their SHA-256.
"""

import hashlib
import json
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from luminal.client.samples import read_samples
from luminal.ir.dtypes import Array
from luminal_executors import Artifact
from luminal_executors.artifact import digest
from luminal_infra.errors import NotFoundError, UnavailableError
from luminal_infra.settings import Settings
from luminal_infra.store import open_store
from luminal_scheduler import outlines
from luminal_scheduler.disk_cache import DiskCache, Entry, is_link

GRAPH_FILE = "graph.lmg"
_TRANSFERS = 8


class Storage:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = open_store(settings)
        self._cache = DiskCache(settings.cache_folder, settings.disk_cache_bytes)

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """A folder on the store's file system, from which files move in without a copy."""
        self.settings.scratch_folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(
            dir=self.settings.scratch_folder, ignore_cleanup_errors=True
        )

    def put_bytes(self, key: str, content: bytes) -> None:
        with self.scratch() as scratch:
            (file := Path(scratch) / "content").write_bytes(content)
            self.store.put(key, file)

    def read_bytes(self, key: str) -> bytes:
        with self.scratch() as scratch:
            self.store.get(key, file := Path(scratch) / "content")
            return file.read_bytes()

    def put_graph(self, org_id: int, graph_id: str, pieces: Sequence[str], file: Path) -> None:
        """The pieces must be stored. The file, which is all of them, joins the cache."""
        self.put_bytes(key := _graph_key(org_id, graph_id), json.dumps(list(pieces)).encode())
        self._cache.get(key, lambda folder: shutil.move(file, folder / GRAPH_FILE))

    def graph(self, org_id: int, graph_id: str) -> Entry:
        def fill(folder: Path) -> None:
            if self.join(org_id, json.loads(self.read_bytes(key)), folder / GRAPH_FILE) != graph_id:
                raise _damaged(key)

        return self._cache.get(key := _graph_key(org_id, graph_id), fill)

    def graph_file(self, org_id: int, graph_id: str) -> Path:
        """To be opened at once."""
        return self.graph(org_id, graph_id).folder / GRAPH_FILE

    def join(self, org_id: int, pieces: Sequence[str], file: Path) -> str:
        """Write pieces end to end, and return the SHA-256 of the whole."""
        whole = hashlib.sha256()
        with file.open("wb") as stream, ThreadPoolExecutor(1) as hasher:
            for content in self._read_ahead(piece_key(org_id, piece) for piece in pieces):
                hashed = hasher.submit(whole.update, content)
                stream.write(content)
                hashed.result()
        return whole.hexdigest()

    def put_outline(self, org_id: int, graph_id: str, write: Callable[[Path], None]) -> None:
        with self.scratch() as scratch:
            write(file := Path(scratch) / "outline")
            self.store.put(_outline_key(org_id, graph_id), file)

    def outline(self, org_id: int, graph_id: str, write: Callable[[Path], None]) -> Path:
        """`write` makes it, if the store has none in today's format."""

        def fill(folder: Path) -> None:
            if not self.store.has(key):
                self.put_outline(org_id, graph_id, write)
            self.store.get(key, folder / "outline")

        return self._cache.get(key := _outline_key(org_id, graph_id), fill).folder / "outline"

    def put_tokenizer(self, org_id: int, graph_id: str, tokenizer: bytes) -> None:
        """Apart from its graph, which an executor has no other use for."""
        self.put_bytes(_tokenizer_key(org_id, graph_id), tokenizer)

    def tokenizer(self, org_id: int, graph_id: str) -> bytes:
        return self._cached(_tokenizer_key(org_id, graph_id)).read_bytes()

    def put_samples(self, org_id: int, samples_id: str, file: Path) -> None:
        self.store.put(_samples_key(org_id, samples_id), file)

    def samples(self, org_id: int, samples_id: str) -> list[dict[str, Array]]:
        if not self.store.has(key := _samples_key(org_id, samples_id)):
            raise NotFoundError(f"No samples {samples_id!r}; upload them with POST /api/samples.")
        return read_samples(self._cached(key))

    def put_artifact(self, org_id: int, folder: Path) -> str:
        """Files go in by their content, so that two schedules share their equal weights."""

        def put(name: str, blob: str) -> None:
            if not self.store.has(key := _blob_key(org_id, blob)):
                self.store.put(key, folder / name)

        artifact = Artifact.open(folder)
        files = artifact.files
        with ThreadPoolExecutor(_TRANSFERS) as threads:
            list(threads.map(put, files, files.values()))
        self.put_bytes(_artifact_key(org_id, artifact.id), json.dumps(files).encode())
        return artifact.id

    def artifact(self, org_id: int, artifact_id: str) -> Artifact:
        """Its folder stays for as long as the result is kept."""
        key = _artifact_key(org_id, artifact_id)
        entry = self._cache.get(key, partial(self._fetch_artifact, org_id, key))
        entry.keep_for(artifact := Artifact.open(entry.folder))
        return artifact

    def has_artifact(self, org_id: int, artifact_id: str) -> bool:
        return self.store.has(_artifact_key(org_id, artifact_id))

    def nbytes(self, org_id: int) -> int:
        """All that counts towards the organisation's quota."""
        return sum(stored.size for stored in self.store.list(str(org_id)))

    def blobs(self, org_id: int, artifact_id: str) -> set[str]:
        """The hashes of an artifact's files."""
        return set(json.loads(self.read_bytes(_artifact_key(org_id, artifact_id))).values())

    def forget(self, key: str) -> None:
        """Delete an object, and this machine's copy unless that is in use."""
        self.store.delete(key)
        self._cache.discard(key)

    def prune_cache(self) -> None:
        """Drop the local copies of what the store no longer has, and what is over the limit."""
        for key in self._cache:
            if "/." in key or not self.store.has(key):  # The first is what a crash left.
                self._cache.discard(key)
        self._cache.trim()

    def _fetch_artifact(self, org_id: int, key: str, folder: Path) -> None:
        def fetch(name: str, blob: str) -> None:
            self.store.get(_blob_key(org_id, blob), file := folder / name)
            if not is_link(file) and digest(file) != blob:
                raise _damaged(_blob_key(org_id, blob))

        files = json.loads(self.read_bytes(key))
        with ThreadPoolExecutor(_TRANSFERS) as threads:
            list(threads.map(fetch, files, files.values()))

    def _read_ahead(self, keys: Iterable[str]) -> Iterator[bytes]:
        """In order, with a few on their way and no more in memory."""
        coming: deque[Future[bytes]] = deque()
        with ThreadPoolExecutor(_TRANSFERS) as threads:
            for key in keys:
                coming.append(threads.submit(self.read_bytes, key))
                if len(coming) == _TRANSFERS:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def _cached(self, key: str) -> Path:
        name = key.rpartition("/")[2]
        return self._cache.get(key, lambda folder: self.store.get(key, folder / name)).folder / name


def piece_key(org_id: int, piece_id: str) -> str:
    return f"{org_id}/pieces/{piece_id}"


def _graph_key(org_id: int, graph_id: str) -> str:
    return f"{org_id}/graphs/{graph_id}.json"


def _outline_key(org_id: int, graph_id: str) -> str:
    return f"{org_id}/outlines/{graph_id}.{outlines.FORMAT}"


def _tokenizer_key(org_id: int, graph_id: str) -> str:
    return f"{org_id}/tokenizers/{graph_id}.json"


def _samples_key(org_id: int, samples_id: str) -> str:
    return f"{org_id}/samples/{samples_id}"


def _artifact_key(org_id: int, artifact_id: str) -> str:
    return f"{org_id}/artifacts/{artifact_id}.json"


def _blob_key(org_id: int, blob: str) -> str:
    return f"{org_id}/blobs/{blob}"


def _damaged(key: str) -> UnavailableError:
    return UnavailableError(f"{key} in the object store fails its hash. Restore it from a backup.")
