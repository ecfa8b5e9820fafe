"""An executor's loaded models. Any thread may load one, and none waits for another's load."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from luminal_executors import Artifact, ArtifactError, Model, OutOfMemoryError, open_device
from luminal_executors.generation import Engine, Limits, Vocabulary
from luminal_infra.errors import UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DeviceType
from luminal_scheduler.fitting import executor_memory
from luminal_scheduler.orders import ChatModel
from luminal_scheduler.residency import Holdings, Key, Residency
from luminal_scheduler.storage import Storage
from luminal_scheduler.witness import Witness

Name: TypeAlias = Key | ChatModel


@dataclass
class Loaded:
    artifact: Artifact
    model: Model
    encoder: Model | None = None
    engine: Engine | None = None
    """It outlasts its loop, since it knows what the cache holds."""

    def close(self) -> None:
        for model in filter(None, (self.model, self.encoder)):
            model.close()


class Shelf:
    def __init__(self, device: DeviceType, settings: Settings, witness: Witness) -> None:
        self._witness = witness
        self._device = open_device(device.name, settings.executor_threads)
        self._device.reclaim = self._evict
        self._storage = Storage(settings)
        self._patience = settings.queue_timeout_seconds
        memory = executor_memory(device, self._device.memory_bytes, settings)
        self._models = Residency[Name, Loaded](memory)
        self._loading: set[Name] = set()
        self._changed = threading.Condition()
        """Never held while a file is read or the device is asked for anything."""

    def holdings(self, seen: int) -> Holdings | None:
        """None if they are as they were at the version `seen`."""
        if self._models.version == seen:
            return None
        with self._changed:
            keys = list(map(_key, self._models.loaded()))
            return Holdings(self._models.version, keys, self._models.free_bytes)

    @contextmanager
    def using(self, name: Name, keep: float = 0) -> Iterator[tuple[Loaded, int]]:
        """A model that stays in memory meanwhile, and the time that loading it took."""
        started, load_ns = time.monotonic_ns(), 0
        with self._changed:
            waited = name in self._loading
            self._changed.wait_for(lambda: name not in self._loading)
            if (loaded := self._models.use(name)) is None:
                self._loading.add(name)
        if loaded is None or waited:
            with self._witness.preparing(_key(name)):
                loaded = loaded or self._load(name)
            load_ns = time.monotonic_ns() - started
        try:
            yield loaded, load_ns
        finally:
            with self._changed:
                if keep:
                    self._models.keep(name, keep)
                self._models.release(name)
                self._changed.notify_all()

    def engine(self, chat: ChatModel, loaded: Loaded) -> Engine:
        vocabulary = Vocabulary(self._storage.tokenizer(chat.org_id, chat.graph_id))
        limits = Limits.of(loaded.artifact, chat.context)
        return Engine(loaded.model, limits, vocabulary, loaded.encoder)

    def vacate(self) -> None:
        while self._evict():
            pass

    def drop_removed(self) -> None:
        """Close the idle models that have left the store, so that their local copies can go."""
        with self._changed:
            names = self._models.loaded()
        for name in names:
            if not self._storage.has_artifact(*_key(name)):
                with self._changed:
                    dropped = self._models.drop(name)
                if dropped:
                    dropped.close()

    def _load(self, name: Name) -> Loaded:
        loaded = done = None
        try:
            artifact = self._storage.artifact(*_key(name))
            for evicted in self._reserve(name, artifact):
                evicted.close()
            loaded = Loaded(artifact, self._device.load(artifact))
            if encoder := artifact.encoder:
                loaded.encoder = self._device.load(encoder)
            if isinstance(name, ChatModel):
                loaded.engine = self.engine(name, loaded)
            return (done := loaded)
        except ArtifactError as error:
            message = f"The compiled model cannot be loaded: {error} It is being rebuilt; retry."
            raise UnavailableError(message, code="artifact_refused") from None
        except OutOfMemoryError as error:
            raise UnavailableError(f"The compiled model cannot be loaded: {error}") from None
        finally:
            if loaded and not done:
                loaded.close()
            with self._changed:
                if done:
                    self._models.fill(name, done)
                elif name in self._models:
                    self._models.cancel(name)
                self._loading.remove(name)
                self._changed.notify_all()

    def _reserve(self, name: Name, artifact: Artifact) -> list[Loaded]:
        """Batches soon give their memory back. Only a chat model also waits for replies to end."""
        nbytes = artifact.nbytes + sum(state["bytes"] for state in artifact.manifest["states"])

        def settled() -> bool:
            hopeless = not _is_chat(name) and not self._models.can_take(nbytes, _is_chat)
            return hopeless or self._models.can_take(nbytes)

        with self._changed:
            self._changed.wait_for(settled, self._patience)
            if not self._models.can_take(nbytes):
                raise UnavailableError("Models that are in use fill the executor's memory. Retry.")
            return self._models.reserve(name, nbytes)

    def _evict(self) -> bool:
        """Activations and compile jobs take memory too, so what should fit may not."""
        with self._changed:
            evicted = self._models.evict()
        if evicted:
            evicted.close()
        return evicted is not None


def _is_chat(name: Name) -> bool:
    return isinstance(name, ChatModel)


def _key(name: Name) -> Key:
    return name.key if isinstance(name, ChatModel) else name
