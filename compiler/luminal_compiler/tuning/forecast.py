"""What stands in for the bench where the device is not at hand: the estimator's own times."""

from collections import Counter
from collections.abc import Sequence

from luminal_compiler.tiles import Kernel
from luminal_compiler.workshop import AnyWorkshop, Scheduled

_CLEAR_GAIN = 0.9


def kernel_ns(workshop: AnyWorkshop, scheduled: Scheduled) -> list[float]:
    """For each kernel, all its launches in one call. Siblings are one launch."""
    plan, launches = scheduled.plan, Counter[Kernel]()
    for launch, times in plan.launches():
        launches[launch.kernel] += times // launch.copies
    estimators = {x: workshop.estimator(workshop.space(plan, x)) for x in plan.kernels}
    return [launches[x] * estimators[x].estimate(scheduled.choices[x]).cycles for x in estimators]


def likeliest(workshop: AnyWorkshop, entrants: Sequence[Scheduled]) -> Scheduled:
    """The default, which is the first, unless another promises a clear gain without spills."""
    default, *others = entrants

    def ns(entrant: Scheduled) -> float:
        return sum(kernel_ns(workshop, entrant)) * (_CLEAR_GAIN if entrant is default else 1)

    def spills(entrant: Scheduled) -> bool:
        choices = entrant.choices.items()
        return any(workshop.spills(workshop.space(entrant.plan, x), y) for x, y in choices)

    return min(default, *others, key=lambda x: (spills(x), ns(x))) if others else default
