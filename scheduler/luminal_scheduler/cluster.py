"""What Ray's cluster has of each device type, and which device a worker is to use."""

import json
import os
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from luminal.client.devices import check_offered, device_names
from luminal_executors import host, open_device
from luminal_executors.gpus import GPUS
from luminal_infra.local_ray import ACCELERATOR_LABEL, AUTOSCALER_FILE, accelerator_resource
from luminal_scheduler.devices import DEVICES, DeviceType, Offer

_PROBE_SECONDS = 120


@dataclass(frozen=True)
class Cluster:
    offers: Mapping[str, Offer]
    default: str
    warnings: Sequence[str]
    """Why GPUs are not in use."""

    def choose(self, listed: str | Sequence[str] | None) -> list[Offer]:
        """The devices that a deploy names, each once, or else the default."""
        names = device_names(listed) or [self.default]
        check_offered(names, self.offers, self.warnings)
        return [self.offers[name] for name in dict.fromkeys(names)]


def survey(default: str, warnings: Sequence[str]) -> Cluster:
    """Opens one GPU of each type, so that one which cannot serve is never offered."""
    counts = Counter[str]()
    for node in filter(lambda node: node["Alive"], _nodes()):
        label = node["Labels"].get(ACCELERATOR_LABEL, "").lower()
        if name := label if label in GPUS else _gpu_type(node["Resources"]):
            counts[name] += int(node["Resources"].get("GPU", 0))
    probe: Any = ray.remote(max_calls=1, max_retries=0)(_memory_of)
    probes = {n: probe.options(**DEVICES[n].compile_options).remote(DEVICES[n]) for n in +counts}
    # One CPU executor's threads take all of a machine's cores, so a second would only fight it.
    offers, warnings = {"cpu": Offer(DEVICES["cpu"], 1, host.memory_bytes())}, list(warnings)
    for name, gpu in GPUS.items():
        if name in probes:
            try:
                memory = ray.get(probes[name], timeout=_PROBE_SECONDS)
                offers[name] = Offer(DEVICES[name], counts[name], memory)
            except RayError as error:
                cause = error.cause if isinstance(error, RayTaskError) else error
                warnings.append(f"The {name} is not in use. {cause}")
        elif can_start(name, Path.home() / AUTOSCALER_FILE):
            offers[name] = Offer(DEVICES[name], 0, gpu.memory_gb * 10**9)
    return Cluster(offers, default, warnings)


def can_start(name: str, autoscaler_file: Path) -> bool:
    """Whether the autoscaler has a node type with this GPU. Ray leaves that file on its head."""
    kinds = json.loads(autoscaler_file.read_text()).get("available_node_types", {}).values()
    return any(
        k.get("max_workers") != 0 and _gpu_type(k.get("resources", {})) == name for k in kinds
    )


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


def _gpu_type(resources: Container[str]) -> str | None:
    return next((name for name in GPUS if accelerator_resource(name) in resources), None)


def _nodes() -> list[dict[str, Any]]:
    return list(ray.nodes())  # type: ignore[no-untyped-call]
