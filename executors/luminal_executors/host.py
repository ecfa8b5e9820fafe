"""Facts about the machine that this process runs on."""

import os
import platform
import subprocess
from functools import cache
from pathlib import Path


def architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


@cache
def features() -> frozenset[str]:
    """The instruction set extensions of this CPU, by Linux's names."""
    if platform.system() == "Darwin":
        listed = _sysctl("machdep.cpu.features") + " " + _sysctl("machdep.cpu.leaf7_features")
        return frozenset(listed.lower().split())
    return frozenset(_cpuinfo("flags", "Features").split())


@cache
def cpu_name() -> str:
    if platform.system() == "Darwin":
        return _sysctl("machdep.cpu.brand_string")
    model = _cpuinfo("cpu family", "CPU implementer"), _cpuinfo("model", "CPU part")
    return f"{_cpuinfo('model name') or architecture()} ({'/'.join(model)})"


def cores() -> int:
    """The cores that this process may use, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _read("/sys/fs/cgroup/cpu.max").split():
        case [quota, period] if quota != "max":
            return max(1, min(count or 1, int(quota) // int(period)))
    return count or 1


def cache_bytes(level: int) -> int:
    """The size of a core's first or second data cache, or a common one if it cannot be read."""
    folder = f"/sys/devices/system/cpu/cpu0/cache/index{0 if level == 1 else 2}"
    kilobytes = _read(f"{folder}/size").strip().removesuffix("K")
    return (int(kilobytes) if kilobytes.isdigit() else 32 if level == 1 else 1024) << 10


def memory_bytes() -> int:
    """The memory that this process may use, within a container's limit."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _read("/sys/fs/cgroup/memory.max").strip()
    return min(physical, int(limit)) if limit.isdigit() else physical


def _cpuinfo(*keys: str) -> str:
    fields = (line.partition(":") for line in _read("/proc/cpuinfo").splitlines())
    return next((value.strip() for key, _, value in fields if key.strip() in keys), "")


def _sysctl(key: str) -> str:
    command = ["/usr/sbin/sysctl", "-n", key]  # A service's PATH may lack that folder.
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""
