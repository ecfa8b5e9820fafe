"""A model of a kernel's time under each schedule. It picks the default schedule, and is the
starting point of the model that the search fits to its measurements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

from luminal_compiler.tuning.space import Choice, Space

S_co = TypeVar("S_co", bound=Space, covariant=True)


@dataclass(frozen=True)
class Estimate:
    compute: float
    traffic: float
    tasks: int
    cycles: float
    """The time of one launch, of which the first two are parts. A GPU's are in nanoseconds."""


class Estimator(ABC, Generic[S_co]):
    def __init__(self, space: S_co) -> None:
        self.space = space

    @abstractmethod
    def estimate(self, choice: Choice) -> Estimate: ...

    def best(self) -> Choice:
        return descend(self.space, lambda choice: self.estimate(choice).cycles)

    def ranked(self) -> Iterator[Choice]:
        """The best schedule, and then those to fall back on if the toolchain rejects it."""
        yield self.best()


def descend(space: Space, cost: Callable[[Choice], float], starts: Iterable[Choice] = ()) -> Choice:
    """Turn one knob at a time, for as long as that helps.

    Unless `starts` are given, it starts from the knobs' first options and from their middle ones.
    """
    options, known = [range(len(knob)) for knob in space.knobs.values()], cache(cost)

    def settled(start: Choice) -> Choice:
        choice = start
        for knob, numbers in enumerate(options):
            turned = ((*choice[:knob], n, *choice[knob + 1 :]) for n in numbers)
            choice = min(choice, *turned, key=known)
        return choice if choice == start else settled(choice)

    usual = (tuple(n[-1] * share // 2 for n in options) for share in (0, 1))
    return min(map(settled, [*starts] or usual), key=known)
