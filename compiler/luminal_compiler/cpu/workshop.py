"""The CPU back end as the pipeline sees it: one shared library for a whole model."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from luminal.ir.program import Program
from luminal_compiler.backend import Backend
from luminal_compiler.cpu import roofline
from luminal_compiler.cpu.entry import print_entry, print_table
from luminal_compiler.cpu.estimate import Estimator
from luminal_compiler.cpu.kernels import Source, print_kernel
from luminal_compiler.cpu.schedule import Space
from luminal_compiler.cpu.target import runnable
from luminal_compiler.cpu.toolchain import RUNTIME, Toolchain, find_compiler
from luminal_compiler.lowering.plan import Plan
from luminal_compiler.reporting.report import Roofline
from luminal_compiler.tiles import Kernel
from luminal_compiler.tuning.buckets import CPU_LOADS, deciding
from luminal_compiler.tuning.space import Choice
from luminal_compiler.workshop import Manifest, Scheduled, Workshop
from luminal_executors import host, open_device


def cpu_backend(threads: int) -> Backend:
    toolchain = Toolchain(runnable()[0], find_compiler())
    return Backend(
        title=f"{host.cpu_name()}, {toolchain.target.name}, {threads} threads",
        machine=toolchain.target.machine(threads),
        loads=CPU_LOADS,
        workshop=lambda program, folder, _: CpuWorkshop(program, folder, toolchain, threads),
        open=partial(open_device, "cpu", threads),
    )


class CpuWorkshop(Workshop[Space, Source]):
    suffix = ".c"

    def __init__(self, program: Program, folder: Path, toolchain: Toolchain, threads: int) -> None:
        super().__init__(program, folder)
        self._toolchain, self._threads = toolchain, threads
        self._entries: dict[tuple[Plan, ...], str] = {}

    def stock(self, plans: Sequence[Plan]) -> None:
        super().stock(plans)
        self._entries = {}  # They hold the weights' offsets.

    def estimator(self, space: Space) -> Estimator:
        return Estimator(space, self._threads)

    def start(self, texts: Iterable[str]) -> None:
        self._toolchain.start(texts)

    def files(self, model: Sequence[Scheduled]) -> dict[str, str]:
        plans = tuple(scheduled.plan for scheduled in model)
        if plans not in self._entries:
            self._entries[plans] = print_entry(plans, self._offsets, deciding(self.program))
        kernels = [source for scheduled in model for source in self.sources(scheduled).values()]
        return {
            "entry.c": self._entries[plans],
            "table.c": print_table([kernel.name for kernel in kernels]),
            **{f"{kernel.name}.c": kernel.text for kernel in kernels},
        }

    def roofline(self) -> Roofline:
        flops, nbytes = roofline.measure(self._toolchain, self._threads)
        return Roofline(flops_per_ns=flops, bytes_per_ns=nbytes)

    def _space(self, plan: Plan, kernel: Kernel) -> Space:
        return Space(kernel, plan.sizes, self._toolchain.target)

    def _print(self, space: Space, choice: Choice) -> Source:
        return print_kernel(space.kernel, space.schedule(choice), space.sizes, space.target.lanes)

    def _build(self, model: Sequence[Scheduled], folder: Path) -> Manifest:
        toolchain, target = self._toolchain, self._toolchain.target
        return {
            "device": "cpu",
            "target": {
                "name": target.name,
                "architecture": target.architecture,
                "features": target.features,
            },
            "pool": toolchain.library(folder, "pool", [(RUNTIME / "pool.c").read_text()]),
            "library": toolchain.library(folder, "model", list(self.files(model).values())),
        }
