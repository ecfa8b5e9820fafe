"""Describe a finished plan for the report."""

from collections import Counter
from collections.abc import Sequence

from luminal.ir.ops import Op
from luminal_compiler.lowering.plan import Launch
from luminal_compiler.reporting.report import KernelReport, PlanReport
from luminal_compiler.terms import Axis, Sizes, volume
from luminal_compiler.tiles import Kernel, Kind, Step, Words
from luminal_compiler.workshop import SOURCES, AnyWorkshop, Scheduled

_PLAIN = frozenset({Op.ADD, Op.MUL, Op.CAST, Op.LESS_THAN, Op.EQUAL, Op.AND, Op.OR, Op.XOR})
_PAIRS = (Words.BF16, Words.F16, Words.INT16)
_VERBS = {Op.ADD: "sum", Op.MAX: "max", Op.MUL: "product"}


def describe_plan(
    workshop: AnyWorkshop,
    scheduled: Scheduled,
    kernel_ns: Sequence[float],
    history: list[tuple[float, float]],
    *,
    measured: bool,
) -> PlanReport:
    plan, launches, first = scheduled.plan, Counter[Kernel](), dict[Kernel, Launch]()
    for launch, times in plan.launches():
        launches[launch.kernel] += times
        first.setdefault(launch.kernel, launch)
    kernels = []
    for kernel, ns in zip(plan.kernels, kernel_ns, strict=True):
        space, choice = workshop.space(plan, kernel), scheduled.choices[kernel]
        source = workshop.source(space, choice)
        tiles = {f"tile {axis}": str(n) for axis, n in space.schedule(choice).tiles.items()}
        report = KernelReport(
            title=_title(kernel, plan.sizes),
            source=f"{SOURCES}/{source.name}{workshop.suffix}",
            launches=launches[kernel],
            ns=ns if measured else None,
            estimated_ns=None if measured else ns,
            flops=launches[kernel] * sum(_flops(step, plan.sizes) for step in kernel.steps),
            nbytes=launches[kernel] * first[kernel].nbytes,
            rules=list(first[kernel].rules),
            schedule=space.describe(choice) | tiles,
            resources=workshop.resources(source),
        )
        kernels.append(report)
    names = (binding.name.name for binding in workshop.program.bindings)
    return PlanReport(
        sizes=dict(zip(names, plan.sizes.values(), strict=True)),
        partition=plan.reach.name.lower().replace("_", " "),
        kernels=kernels,
        history=history,
    )


def _title(kernel: Kernel, sizes: Sizes) -> str:
    """Its largest step with its shape, then whatever else of note it does."""

    def shape(axes: Sequence[Axis]) -> str:
        return "×".join(str(volume([axis], sizes)) for axis in axes) or "1"

    if kernel.sort:
        return f"sort {shape((*kernel.sort.axes, kernel.sort.along))}"
    main = max(kernel.steps, key=lambda step: volume((*step.axes, *step.depth), sizes))
    title = f"{_verb(main)} {shape(main.axes)}" + (
        f" over {shape(main.depth)}" if main.over else ""
    )
    others = [_verb(step) for step in kernel.steps if step.reduce and step is not main]
    for part in (part for step in kernel.steps for part in step.parts):
        if part.op is Kind.LOOKUP or (isinstance(part.op, Op) and part.op not in _PLAIN):
            others.append(part.op.value)
    return ", ".join([title, *dict.fromkeys(others)])


def _verb(step: Step) -> str:
    return "map" if step.reduce is None else "dot" if step.is_dot else _VERBS[step.reduce.combine]


def _flops(step: Step, sizes: Sizes) -> int:
    """Those of its reduction as written: bounds may skip some."""
    if (reduce := step.innermost) is None:
        return 0
    in_a_word = 1 if reduce.words is None else 2 if reduce.words in _PAIRS else 4
    return len(reduce.operands) * in_a_word * volume((*step.axes, *step.depth), sizes)
