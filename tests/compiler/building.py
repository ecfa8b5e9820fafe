"""Build a program as the search might, but with every choice drawn at random."""

import ctypes
import random
from dataclasses import dataclass, replace
from pathlib import Path

from luminal.ir import interpreter
from luminal_compiler.cpu.target import Target, runnable
from luminal_compiler.cpu.toolchain import Toolchain, find_compiler
from luminal_compiler.cpu.workshop import CpuWorkshop
from luminal_compiler.lowering.partition import Reach
from luminal_compiler.lowering.plan import Plan
from luminal_compiler.lowering.planner import Planner, size_names
from luminal_compiler.rewriting.egraph import RULES
from luminal_compiler.rewriting.extract import EGraph
from luminal_compiler.rewriting.naming import name_axes
from luminal_compiler.rewriting.simplify import simplify
from luminal_compiler.tiles import Words
from luminal_compiler.tuning.buckets import choose_buckets
from luminal_compiler.workshop import Scheduled
from luminal_executors import shared_cpu
from luminal_executors.cpu import CpuModel
from tests.bounded import assert_close

THREADS = 3
NATIVE = runnable()[0]
# The shape of AVX-512 code, with its narrow dot products, on any machine.
WIDE = replace(
    NATIVE, name="16 lanes", lanes=16, registers=32, words=tuple(x for x in Words if x != "f16")
)
TARGETS = (*runnable(), WIDE)


class _Littered(CpuModel):
    """Each call finds NaNs in its arena and its outputs, so any that it reads or leaves shows."""

    def _allocate(self, call, shapes):
        arena, outputs = super()._allocate(call, shapes)
        for memory in (arena[: int(self._arena_bytes(ctypes.byref(call)))], *outputs):
            memory.reshape(-1).view("uint8")[:] = 0xFF
        return arena, outputs


@dataclass
class Built:
    folder: Path
    manifest: dict
    plan: Plan

    def load(self):
        return _Littered(shared_cpu(THREADS), self.folder, self.manifest)


def plan(program, *, target=NATIVE, **planning):
    return plan_for(program, target.machine(THREADS), choose_buckets(program)[-1], **planning)


def plan_for(
    program, machine, bucket, *, rules=RULES, reach=Reach.BETWEEN_WEIGHTS, extraction=None
):
    """With a seed for `extraction`, any spelling that the e-graph holds instead of the cheapest."""
    names = size_names(program)
    sizes = {str(new): bucket[old.name] for old, new in names.items()}

    def extract(roots):
        egraph = EGraph(name_axes(simplify(roots, machine.gpu), names), rules)
        return egraph.cheapest(sizes) if extraction is None else egraph.arbitrary(extraction)

    return Planner(program, extract, sizes, reach, machine).plan()


def build(
    program,
    folder,
    seed,
    *,
    target: Target = NATIVE,
    command=None,
    flags=(),
    eager=False,
    **planning,
):
    """With `eager`, whatever can be prefetched is."""
    rng = random.Random(seed)
    planned = plan(program, target=target, **{"reach": rng.choice(list(Reach)), **planning})
    folder.mkdir(exist_ok=True)
    workshop = CpuWorkshop(
        program, folder, Toolchain(target, command or find_compiler(), flags), THREADS
    )
    workshop.stock([planned])
    choices = {}
    for kernel in planned.kernels:
        space = workshop.space(planned, kernel)
        space.knobs["shared work"] = (0, 0, 1 << 15)  # Small graphs must meet the threads too.
        space.knobs["prefetch"] = space.knobs["prefetch"][-1 if eager else 0 :]
        choices[kernel] = tuple(rng.randrange(len(options)) for options in space.knobs.values())
    return Built(folder, workshop.build([Scheduled(planned, choices)], folder), planned)


def assert_matches_interpreter(built, program, calls):
    model, state = built.load(), {}
    for inputs in calls:
        assert_close(model.run(inputs).outputs, interpreter.run(program, inputs, state))


def rules_used(planned):
    return {rule for launch, _ in planned.launches() for rule in launch.rules}
