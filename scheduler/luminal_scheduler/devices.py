"""The device types that the platform can serve, and how Ray finds each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from luminal.errors import UnsupportedError


@dataclass(frozen=True)
class DeviceType:
    name: str
    executor_options: Mapping[str, Any]
    """Ray's options for an executor, which holds the device."""
    compile_options: Mapping[str, Any]
    """Ray's options for a compile task, which runs beside the device and only borrows it."""
    executors_per_machine: int


# One CPU executor's threads take all of a machine's cores, so a second would only fight it.
CPU = DeviceType("cpu", {"num_cpus": 1}, {"num_cpus": 0}, executors_per_machine=1)

DEVICES: Mapping[str, DeviceType] = {CPU.name: CPU}


def device_type(name: str | None) -> DeviceType:
    """The device type of that name, or the default."""
    if name is None:
        return CPU
    if name not in DEVICES:
        raise UnsupportedError(
            f"This platform has no device {name!r}; use one of: {', '.join(DEVICES)}."
        )
    return DEVICES[name]
