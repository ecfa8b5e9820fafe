"""Load compiled artifacts, run them and time them. Nothing here knows about graphs or Ray."""

from luminal_executors.artifact import Artifact
from luminal_executors.cpu import CpuDevice, shared_cpu
from luminal_executors.devices import Device, Model, Run
from luminal_executors.errors import (
    ArtifactError,
    BadInputError,
    DeviceLostError,
    ExecutorError,
    NoDeviceError,
    OutOfMemoryError,
    VerificationError,
)
from luminal_executors.opening import open_device, present_gpu

__all__ = [
    "Artifact",
    "ArtifactError",
    "BadInputError",
    "CpuDevice",
    "Device",
    "DeviceLostError",
    "ExecutorError",
    "Model",
    "NoDeviceError",
    "OutOfMemoryError",
    "Run",
    "VerificationError",
    "open_device",
    "present_gpu",
    "shared_cpu",
]
