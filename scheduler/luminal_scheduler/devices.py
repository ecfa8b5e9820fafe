"""The device types that the platform can serve, and how Ray finds each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from luminal_executors.gpus import GPUS
from luminal_infra.local_ray import ACCELERATOR_LABEL

# Every node has one of each resource with this prefix, and the autoscaler knows it.
_ONE_PER_NODE = "node:__internal_implicit_resource_luminal-cpu"


@dataclass(frozen=True)
class DeviceType:
    name: str
    accelerator: str | None
    """Ray's name. A node with a variant, such as A100-80G, has the plain name as well."""

    @property
    def compile_options(self) -> dict[str, Any]:
        """Ray's options for a compile task, which runs beside the device and only borrows it."""
        if self.accelerator is None:
            return {"num_cpus": 0.001}  # Not on a node that offers no cores, such as a head.
        # On a machine of several types, Ray adds the first GPU's to the resources of every node.
        others = ",".join(name.upper() for name in GPUS if name != self.name)
        return {
            "num_cpus": 0,
            "accelerator_type": self.accelerator,
            "label_selector": {ACCELERATOR_LABEL: f"!in({others})"},
        }

    @property
    def executor_options(self) -> dict[str, Any]:
        """Ray's options for an executor, which holds the device."""
        if self.accelerator is None:  # Half, so that compile tasks fit on a node with one core.
            return {"num_cpus": 0.5, "resources": {_ONE_PER_NODE: 1}}
        return self.compile_options | {"num_gpus": 1}


DEVICES: Mapping[str, DeviceType] = {
    "cpu": DeviceType("cpu", None),
    **{name: DeviceType(name, name.upper()) for name in GPUS},
}


@dataclass(frozen=True)
class Offer:
    """A type that this cluster can serve."""

    device: DeviceType
    count: int
    """How many it has now."""
    memory_bytes: int
    """All of one's memory."""
    most: int = 1
    """How many it may have, with those that its autoscaler can add."""
