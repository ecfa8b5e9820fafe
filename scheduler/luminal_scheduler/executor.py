"""An executor: one device that runs any organisation's artifacts, a batch or a step at a time."""

import logging
import os
import threading
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from luminal.errors import InputError
from luminal.ir.dtypes import Array
from luminal_executors import (
    Artifact,
    ArtifactError,
    BadInputError,
    DeviceLostError,
    Model,
    OutOfMemoryError,
    open_device,
)
from luminal_executors.generation import Engine, Limits, Vocabulary
from luminal_infra.errors import DeviceFullError, UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DeviceType
from luminal_scheduler.fitting import executor_memory
from luminal_scheduler.frames import Send
from luminal_scheduler.generating import Letter, Loop
from luminal_scheduler.lease import lease
from luminal_scheduler.orders import ChatModel, Order, Start
from luminal_scheduler.residency import Residency
from luminal_scheduler.storage import Storage
from luminal_scheduler.turns import Turns

_log = logging.getLogger(__name__)


class ExecutorLostError(UnavailableError):
    """The executor is gone, and its work with it."""


@dataclass(frozen=True)
class Execution:
    outputs: Mapping[str, Array]
    load_ns: int
    lease_ns: int
    """The wait for a search, or a model that is generating, to hand the device over."""
    execution_ns: int


@dataclass
class _Loaded:
    artifact: Artifact
    model: Model
    engine: Engine | None = None
    """It outlasts its loop, since it knows what the cache holds."""


class Executor:
    def __init__(self, device: DeviceType, lease_name: str, settings: Settings) -> None:
        self._settings = settings
        self._device = open_device(device.name, settings.executor_threads)
        self._device.reclaim = self._evict
        self._storage = Storage(settings)
        settings.run_folder.mkdir(parents=True, exist_ok=True)
        self._lease = partial(lease, settings.run_folder, lease_name)
        self._turns = Turns()
        memory = executor_memory(device, self._device.memory_bytes, settings)
        self._models = Residency[_Loaded](memory)
        self._models_changed = threading.Condition()
        self._loops: dict[ChatModel, Loop] = {}
        self._loops_lock = threading.Lock()

    def run(self, org_id: int, artifact_id: str, inputs: Mapping[str, Array]) -> Execution:
        # A batch cannot wait for memory: all other batches would wait behind it.
        with self._using((org_id, artifact_id), org_id, artifact_id, 0) as (loaded, load_ns):
            asked = time.monotonic_ns()
            with self._turns.take(org_id), self._lease():
                lease_ns = time.monotonic_ns() - asked
                try:
                    run = loaded.model.run(inputs)
                except BadInputError as error:
                    raise InputError(str(error)) from None
                except OutOfMemoryError as error:
                    raise DeviceFullError(str(error)) from None
        return Execution(run.outputs, load_ns, lease_ns, run.execution_ns)

    def obey(self, order: Order, send: Send) -> None:
        """Returns at once. The news of a stream goes to `send`, from another thread."""
        model = order.model
        with self._loops_lock:
            if model not in self._loops and isinstance(order, Start):
                self._loops[model] = Loop(model.org_id, self._turns, self._lease, self._settings)
                threading.Thread(target=self._attend, args=[model], daemon=True).start()
            if model in self._loops:
                self._loops[model].inbox.append(Letter(order, send, time.monotonic_ns()))

    def vacate(self) -> None:
        while self._evict():
            pass

    def _attend(self, model: ChatModel) -> None:
        while True:
            with self._loops_lock:
                if not (loop := self._loops[model]).inbox:
                    del self._loops[model]
                    return
            try:
                self._generate(model, loop)
            except BaseException as error:  # Even a panic in llguidance must end the streams.
                loop.fail(error)

    def _generate(self, model: ChatModel, loop: Loop) -> None:
        patience = self._settings.queue_timeout_seconds
        with self._using(model, model.org_id, model.artifact, patience) as (loaded, load_ns):
            engine, loaded.engine = loaded.engine, None  # One that fails is not kept.
            if engine is None:
                started = time.monotonic_ns()
                vocabulary = Vocabulary(self._storage.tokenizer(model.org_id, model.graph_id))
                engine = Engine(loaded.model, Limits.of(loaded.artifact, model.context), vocabulary)
                load_ns += time.monotonic_ns() - started
            loop.run(engine, load_ns)
            loaded.engine = engine

    @contextmanager
    def _using(
        self, key: Hashable, org_id: int, artifact_id: str, patience: float
    ) -> Iterator[tuple[_Loaded, int]]:
        """A model that stays in memory meanwhile, and the time that loading it took."""
        with self._models_changed, _exit_if_lost():
            try:
                load_ns = (
                    0 if key in self._models else self._load(key, org_id, artifact_id, patience)
                )
            except (ArtifactError, OutOfMemoryError) as error:
                raise UnavailableError(f"The compiled model cannot be loaded: {error}") from None
            loaded = self._models.use(key)
        try:
            with _exit_if_lost():
                yield loaded, load_ns
        finally:
            with self._models_changed:
                self._models.release(key)
                self._models_changed.notify_all()

    def _load(self, key: Hashable, org_id: int, artifact_id: str, patience: float) -> int:
        started = time.monotonic_ns()
        artifact = self._storage.artifact(org_id, artifact_id)
        nbytes = artifact.nbytes + sum(state["bytes"] for state in artifact.manifest["states"])
        if not self._models_changed.wait_for(lambda: self._models.can_take(nbytes), patience):
            raise UnavailableError("Models that are generating fill the executor's memory. Retry.")
        for evicted in self._models.make_room(nbytes):
            evicted.model.close()
        self._models.add(key, _Loaded(artifact, self._device.load(artifact)), nbytes)
        return time.monotonic_ns() - started

    def _evict(self) -> bool:
        """Activations and compile jobs take memory too, so what should fit may not."""
        with self._models_changed:
            if evicted := self._models.evict():
                evicted.model.close()
        return evicted is not None


@contextmanager
def _exit_if_lost() -> Iterator[None]:
    """The gateway then treats this executor's work as after any crash, and Serve starts another."""
    try:
        yield
    except DeviceLostError:
        _log.exception("The device has failed, so this executor ends")
        os._exit(1)
