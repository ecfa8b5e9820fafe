"""Stage 6: turn plans and their schedules into files that an executor can load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from luminal.ir import primitives
from luminal.ir.program import Program
from luminal_compiler import manifest, weights
from luminal_compiler.cpu.entry import print_entry, print_table
from luminal_compiler.cpu.kernels import Source, print_kernel
from luminal_compiler.cpu.schedule import Space
from luminal_compiler.cpu.toolchain import RUNTIME, Toolchain
from luminal_compiler.lowering.plan import Plan, places
from luminal_compiler.tiles import Kernel
from luminal_compiler.tuning.buckets import deciding
from luminal_compiler.tuning.space import Choice
from luminal_compiler.weights import Packed

Manifest: TypeAlias = dict[str, Any]

_WEIGHTS = "weights.bin"


@dataclass(frozen=True)
class Scheduled:
    plan: Plan
    choices: Mapping[Kernel, Choice]


class Workshop:
    """The weights go to `folder`, once. Code may be built from them any number of times."""

    def __init__(self, program: Program, folder: Path, toolchain: Toolchain) -> None:
        self.program, self.folder, self.toolchain = program, folder, toolchain
        self._states = {
            state: weights.natural(primitives.constant(state.initial))
            for state in program.states.values()
            if not state.is_blank
        }
        self._offsets: dict[Packed, int] | None = None
        self._spaces: dict[tuple[Plan, Kernel], Space] = {}
        self._sources: dict[tuple[Space, Choice], Source] = {}
        self._entries: dict[tuple[Plan, ...], str] = {}

    def stock(self, plans: Sequence[Plan]) -> None:
        """Pack the weights that these plans read, and no others."""
        read = (place for plan in plans for action in plan.actions for place in places(action))
        needed = [*(place for place in read if isinstance(place, Packed)), *self._states.values()]
        if self._offsets is None or self._offsets.keys() != set(needed):
            (self.folder / _WEIGHTS).unlink(missing_ok=True)
            self._offsets, self._entries = weights.write(self.folder / _WEIGHTS, needed), {}

    def space(self, plan: Plan, kernel: Kernel) -> Space:
        if (plan, kernel) not in self._spaces:
            self._spaces[plan, kernel] = Space(kernel, plan.sizes, self.toolchain.target)
        return self._spaces[plan, kernel]

    def source(self, space: Space, choice: Choice) -> Source:
        if (space, choice) not in self._sources:
            printed = print_kernel(
                space.kernel, space.schedule(choice), space.sizes, space.target.lanes
            )
            self._sources[space, choice] = printed
        return self._sources[space, choice]

    def files(self, model: Sequence[Scheduled]) -> dict[str, str]:
        """The generated C, by file name."""
        assert self._offsets is not None
        plans = tuple(scheduled.plan for scheduled in model)
        if plans not in self._entries:
            self._entries[plans] = print_entry(plans, self._offsets, deciding(self.program))
        kernels = [
            self.source(self.space(scheduled.plan, kernel), scheduled.choices[kernel])
            for scheduled in model
            for kernel in scheduled.plan.kernels
        ]
        return {
            "entry.c": self._entries[plans],
            "table.c": print_table([kernel.name for kernel in kernels]),
            **{f"{kernel.name}.c": kernel.text for kernel in kernels},
        }

    def build(self, model: Sequence[Scheduled], folder: Path) -> Manifest:
        """Build the code in `folder`. The manifest's paths are relative to that."""
        assert self._offsets is not None
        toolchain, target = self.toolchain, self.toolchain.target
        sources, pool = list(self.files(model).values()), (RUNTIME / "pool.c").read_text()
        toolchain.start([*sources, pool])
        return {
            "device": "cpu",
            "target": {
                "name": target.name,
                "architecture": target.architecture,
                "features": target.features,
            },
            "signature": manifest.signature(self.program),
            "pool": toolchain.library(folder, "pool", [pool]),
            "library": toolchain.library(folder, "model", sources),
            "weights": _WEIGHTS if folder == self.folder else str(self.folder / _WEIGHTS),
            "states": [
                {
                    "bytes": state.initial.nbytes,
                    "offset": None if state.is_blank else self._offsets[self._states[state]],
                }
                for state in self.program.states.values()
            ],
            "paging": manifest.paging(self.program),
        }
