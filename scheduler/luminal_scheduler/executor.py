"""An executor: one device that runs any organisation's artifacts, a batch at a time."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from luminal.errors import InputError
from luminal.ir.dtypes import Array
from luminal_executors import ArtifactError, BadInputError, CpuDevice, Model
from luminal_infra.errors import UnavailableError
from luminal_infra.settings import Settings
from luminal_scheduler.lease import lease
from luminal_scheduler.residency import Residency
from luminal_scheduler.storage import Storage


class ExecutorLostError(UnavailableError):
    """The executor is gone, and the batch with it."""


@dataclass(frozen=True)
class Execution:
    outputs: Mapping[str, Array]
    load_ns: int
    lease_ns: int
    """The wait for a search to hand the device back."""
    execution_ns: int


class Executor:
    def __init__(self, device: str, settings: Settings) -> None:
        self._name = device
        self._device = CpuDevice(settings.executor_threads)
        self._storage = Storage(settings)
        self._leases = settings.run_folder
        self._leases.mkdir(parents=True, exist_ok=True)
        memory = settings.executor_memory_bytes or psutil.virtual_memory().total // 2
        self._models = Residency[Model](memory)
        self._turn = threading.Lock()

    def run(self, org_id: int, artifact_id: str, inputs: Mapping[str, Array]) -> Execution:
        """Calls take turns, so no model is evicted while it runs."""
        with self._turn:
            return self._run(org_id, artifact_id, inputs)

    def _run(self, org_id: int, artifact_id: str, inputs: Mapping[str, Array]) -> Execution:
        model, load_ns = self._models.use((org_id, artifact_id)), 0
        if model is None:
            started = time.monotonic_ns()
            model = self._load(org_id, artifact_id)
            load_ns = time.monotonic_ns() - started
        asked = time.monotonic_ns()
        with lease(self._leases, self._name):
            lease_ns = time.monotonic_ns() - asked
            try:
                run = model.run(inputs)
            except BadInputError as error:
                raise InputError(str(error)) from None
        return Execution(run.outputs, load_ns, lease_ns, run.execution_ns)

    def _load(self, org_id: int, artifact_id: str) -> Model:
        try:
            artifact = self._storage.artifact(org_id, artifact_id)
            for evicted in self._models.make_room(artifact.nbytes):
                evicted.close()
            model = self._device.load(artifact)
        except ArtifactError as error:
            raise UnavailableError(f"The compiled model cannot be loaded: {error}") from None
        self._models.add((org_id, artifact_id), model, artifact.nbytes)
        return model
