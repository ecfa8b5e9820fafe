"""Finding and opening this process's devices, by the names that `--device` takes."""

import re
from functools import cache

from luminal_executors.cpu import shared_cpu
from luminal_executors.cuda import driver
from luminal_executors.cuda.device import CudaDevice
from luminal_executors.devices import Device
from luminal_executors.errors import NoDeviceError
from luminal_executors.gpus import GPUS, Gpu


def open_device(name: str, threads: int | None = None) -> Device:
    """The same device for all who ask in this process. `threads` is for a CPU.

    Any GPU of the same architecture will do for a GPU type, since it runs the same code.
    """
    if name == "cpu":
        return shared_cpu(threads)
    if name not in GPUS:
        raise NoDeviceError(f"There is no device type {name!r}; use cpu, {', '.join(GPUS)}.")
    device, wanted = shared_gpu(), GPUS[name]
    if (identity := device.identity).capability != wanted.capability:
        raise NoDeviceError(
            f"Code for {name} needs an {wanted.architecture} GPU, and this machine's "
            f"{identity.name} is sm_{identity.capability}. Name a type of that architecture."
        )
    return device


@cache
def shared_gpu() -> CudaDevice:
    return CudaDevice(driver.connect())


def present_gpu() -> Gpu | None:
    """The type of this process's GPU, if it has one of a known type. Asking takes no memory."""
    try:
        identity = driver.connect().identity
    except NoDeviceError:
        return None
    named = (GPUS[word] for word in re.findall(r"[a-z\d]+", identity.name.lower()) if word in GPUS)
    return next((gpu for gpu in named if gpu.capability == identity.capability), None)
