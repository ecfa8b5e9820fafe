"""All that the pipeline knows of a device. `cpu/workshop` and `cuda/workshop` each give one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from luminal.ir.program import Program
from luminal_compiler.lowering.machine import Machine
from luminal_compiler.tuning.buckets import Loads
from luminal_compiler.workshop import AnyWorkshop
from luminal_executors import Device


@dataclass(frozen=True)
class Backend:
    title: str
    """For the report, and for the cache: what was measured under one title holds for no other."""
    machine: Machine
    loads: Loads
    workshop: Callable[[Program, Path, bool], AnyWorkshop]
    """For a program, the artifact's folder, and whether float32 dots may run in tf32."""
    open: Callable[[], Device] | None
    """Opens the device in the child process. None if this machine does not have it."""
    has_tf32: bool = False
