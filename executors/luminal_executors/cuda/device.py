"""One GPU: whose turn it is, what to do when it is full, and whether it still works."""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from luminal_executors.artifact import Artifact
from luminal_executors.cuda.driver import Driver, Span
from luminal_executors.cuda.manifest import Manifest
from luminal_executors.cuda.memory import Allocation, Memory
from luminal_executors.cuda.model import CudaModel
from luminal_executors.cuda.verification import verify
from luminal_executors.errors import ArtifactError, DeviceLostError, OutOfMemoryError

T = TypeVar("T")

_PIECE_BYTES = 8 << 20


class CudaDevice:
    def __init__(self, driver: Driver, *, exact_buckets: bool = False) -> None:
        """With `exact_buckets` all sizes get their own graph, and no buffer has bytes to spare."""
        self.driver, self.exact_buckets = driver, exact_buckets
        self.identity = driver.identity
        self.memory_bytes = self.identity.memory_bytes
        self.memory = Memory(driver)
        self.reclaim: Callable[[], bool] = lambda: False
        self.lock = threading.Lock()
        self._lost: str | None = None
        self._verified: set[str] = set()
        self._shared = weakref.WeakValueDictionary[Hashable, Allocation]()

    def load(self, artifact: Artifact) -> CudaModel:
        model = self._load(artifact.folder, artifact.manifest, share_states=False)
        if (checks := artifact.manifest.get("trials")) and artifact.id not in self._verified:
            try:
                verify(model, model.reset, artifact.folder, checks)
            except BaseException:
                model.close()
                raise
            self._verified.add(artifact.id)
        return model

    def load_draft(self, folder: Path, manifest: Mapping[str, Any]) -> CudaModel:
        """Drafts of one chat model share their caches, of which few would fit."""
        return self._load(folder, manifest, share_states=bool(manifest["paging"]))

    def _load(self, folder: Path, manifest: Mapping[str, Any], share_states: bool) -> CudaModel:
        target, architecture = manifest["target"], f"sm_{self.identity.capability}"
        if target["architecture"] != architecture:
            raise ArtifactError(
                f"The artifact is for {target['name']} ({target['architecture']}), and this "
                f"{self.identity.name} is {architecture}. Compile the graph for this GPU's type."
            )
        try:
            return CudaModel(self, folder, cast(Manifest, manifest), share_states)
        except (OSError, EOFError) as error:
            raise ArtifactError(
                f"Cannot load {folder} ({error}). Compile the graph again."
            ) from error

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The driver and the memory are this thread's meanwhile."""
        with self.lock:
            if self._lost is not None:
                raise DeviceLostError(self._lost)
            try:
                yield
            except DeviceLostError as error:
                self._lost = str(error)
                raise

    def insist(self, attempt: Callable[[], T]) -> T:
        """Do it in a turn, and again for as long as it lacks memory that can be reclaimed."""
        while True:
            try:
                with self.turn():
                    return attempt()
            except OutOfMemoryError:
                if not self.reclaim():
                    raise

    def allocate(self, nbytes: int) -> Allocation:
        """For a model to keep. The arena gives way before another model has to."""

        def attempt() -> Allocation:
            try:
                return self.memory.allocate(nbytes)
            except OutOfMemoryError:
                if not self.memory.drop_arena():
                    raise
            return self.memory.allocate(nbytes)

        if nbytes > self.memory_bytes:
            raise OutOfMemoryError(
                f"The model needs {nbytes / 1e9:.3g} GB, and this {self.identity.name} has "
                f"{self.memory_bytes / 1e9:.3g} GB. Use smaller weights or a larger GPU."
            )
        return self.insist(attempt)

    def weights(self, path: Path) -> Allocation:
        """The file on the device. The search's candidates all read one, and share one upload."""
        file = path.stat()
        key = (path, file.st_ino, file.st_mtime_ns, file.st_size)
        if (weights := self._shared.get(key)) is None:
            weights = self.allocate(file.st_size)
            self.upload(weights.span.part(0, file.st_size), path)
            self._shared[key] = weights
        return weights

    def shared_states(self, weights: Allocation, nbytes: int) -> Allocation:
        if (states := self._shared.get(key := (weights.span, nbytes))) is None:
            states = self._shared[key] = self.allocate(nbytes)
        return states

    def upload(self, to: Span, path: Path, offset: int = 0) -> None:
        """In pieces: one is read while the last is copied, and calls may run between them."""
        size = max(min(to.nbytes, _PIECE_BYTES), 1)
        buffers = self.insist(lambda: self.driver.pin(2 * size)).reshape(2, size)
        with path.open("rb") as file:
            file.seek(offset)
            for number, start in enumerate(range(0, to.nbytes, size)):
                piece = buffers[number % 2, : to.nbytes - start]
                if file.readinto(piece.data) < piece.size:
                    raise EOFError(f"{path.name} is too short")
                with self.turn():
                    self.driver.synchronize()  # The other buffer is free after this.
                    self.driver.upload(to.part(start, piece.size), piece)
        with self.turn():
            self.driver.synchronize()
