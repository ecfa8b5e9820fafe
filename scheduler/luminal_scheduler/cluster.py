"""What Ray's cluster has of each device type, and which device a worker is to use."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from luminal.client.devices import check_offered, device_names
from luminal_executors import host, open_device
from luminal_executors.gpus import GPUS
from luminal_infra.errors import StartupError
from luminal_infra.local_ray import ACCELERATOR_LABEL, accelerator_resource
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DEVICES, DeviceType, Offer

_PROBE_SECONDS = 120
_log = logging.getLogger(__name__)


class Cluster:
    """The types on offer are fixed at the start. How many there are of each follows Ray's nodes.

    Ray does not tell what its autoscaler could add, so the operator does, with `max_executors`.
    """

    def __init__(self, settings: Settings, warnings: Sequence[str]) -> None:
        """Opens one device of each type, so that one which cannot serve is not offered."""
        if unknown := {*settings.min_executors, *settings.max_executors} - set(DEVICES):
            raise StartupError(
                f"There is no device {min(unknown)!r}. LUMINAL_MIN_EXECUTORS and "
                f"LUMINAL_MAX_EXECUTORS take these: {', '.join(DEVICES)}."
            )
        self.default = settings.default_device
        self.offers: dict[str, Offer] = {}
        self._most = settings.max_executors
        self._faults = list(warnings)
        self._latecomers: list[str] = []
        self._memory = {} if settings.ray_address else {"cpu": host.memory_bytes()}
        counts = count_devices(_nodes())
        self._known = {"cpu", *counts, *filter(self._most.get, self._most)}
        unusable = self._probe(counts)
        # Where machines come and go, one that fails says nothing of the next.
        for name in ["cpu", *(self._most if settings.ray_address else ())]:
            if why := unusable.pop(name, None):
                _log.warning("Cannot open a device of the type %s. %s", name, why)
        self._faults += (f"The {name} is not in use. {why}" for name, why in unusable.items())
        for name in DEVICES:
            if name in self._known and name not in unusable:
                self.offers[name] = self._offer(name, counts[name])

    @property
    def warnings(self) -> list[str]:
        """Why GPUs are not in use."""
        return self._faults + self._latecomers

    def choose(self, listed: str | Sequence[str] | None) -> list[Offer]:
        """The devices that a deploy names, each once, or else the default."""
        names = device_names(listed) or [self.default]
        check_offered(names, self.offers, self.warnings)
        return [self.offers[name] for name in dict.fromkeys(names)]

    def survey(self) -> None:
        """This blocks."""
        counts = count_devices(_nodes())
        self._probe(name for name in counts if name in self.offers and not self.offers[name].count)
        self.offers.update({name: self._offer(name, counts[name]) for name in self.offers})
        self._latecomers = [
            f"The {name} joined after this gateway started. Restart the gateway to use it."
            for name in counts
            if name not in self._known
        ]

    def _offer(self, name: str, count: int) -> Offer:
        expected = GPUS[name].memory_gb * 10**9 if name in GPUS else host.memory_bytes()
        memory = self._memory.get(name, expected)
        return Offer(DEVICES[name], count, memory, self._most.get(name, count))

    def _probe(self, names: Iterable[str]) -> dict[str, BaseException]:
        """Learn the memory of these types. Returns why, for those that cannot be opened."""
        probe: Any = ray.remote(max_calls=1, max_retries=0)(_memory_of)
        devices = [DEVICES[name] for name in names if name not in self._memory]
        probes = {d.name: probe.options(**d.compile_options).remote(d) for d in devices}
        unusable: dict[str, BaseException] = {}
        for name, answer in probes.items():
            try:
                self._memory[name] = ray.get(answer, timeout=_PROBE_SECONDS)
            except RayError as error:
                ray.cancel(answer)
                unusable[name] = error.cause if isinstance(error, RayTaskError) else error
        return unusable


def count_devices(nodes: Iterable[Mapping[str, Any]]) -> Counter[str]:
    """A node's cores are one device, since one executor's threads take them all."""
    counts = Counter[str]()
    for node in filter(lambda node: node["Alive"], nodes):
        resources, label = node["Resources"], node["Labels"].get(ACCELERATOR_LABEL, "").lower()
        counts["cpu"] += resources.get("CPU", 0) >= 1
        named = (name for name in GPUS if accelerator_resource(name) in resources)
        if name := label if label in GPUS else next(named, None):
            counts[name] += int(resources.get("GPU", 0))
    return +counts


def held_device(device: DeviceType) -> str:
    """In an executor: the name of its device's lease."""
    return f"gpu-{ray.get_gpu_ids()[0]}" if device.accelerator else device.name


def borrow_device(device: DeviceType, turn: int) -> str:
    """In a task that holds no GPU: see only one of this node's, and give the name of its lease."""
    if device.accelerator is None:
        return device.name
    here = ray.get_runtime_context().get_node_id()
    count = next(int(node["Resources"]["GPU"]) for node in _nodes() if node["NodeID"] == here)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen = visible.split(",")[turn % count] if visible else str(turn % count)
    os.environ["CUDA_VISIBLE_DEVICES"] = chosen
    return f"gpu-{chosen}"


def _memory_of(device: DeviceType) -> int:
    borrow_device(device, 0)
    return open_device(device.name).memory_bytes


def _nodes() -> list[dict[str, Any]]:
    return list(ray.nodes())  # type: ignore[no-untyped-call]
