"""A plan is all that one call does: the kernels to launch, in order, and the memory of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from luminal.ir import dims
from luminal.ir.dims import Dim
from luminal_compiler.lowering.partition import Reach
from luminal_compiler.terms import Sizes
from luminal_compiler.tiles import Kernel
from luminal_compiler.weights import Packed


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory in the arena."""

    nbytes: Dim


Place: TypeAlias = Buffer | Packed | int
"""A number counts the call's tensors: its inputs, its outputs, its states."""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    places: tuple[Place, ...]
    rules: tuple[str, ...]
    nbytes: int
    """Of all that it reads and writes, at the plan's sizes."""
    copies: int = 1
    """Siblings: `places` holds the arguments of each in turn."""


@dataclass(frozen=True)
class Move:
    to: Place
    source: Place
    nbytes: Dim
    stacked: bool = False
    """Whether each step of the enclosing repeat writes after the last."""


@dataclass(frozen=True)
class Repeat:
    count: Dim
    counter: Buffer
    body: tuple[Action, ...]


Action: TypeAlias = Launch | Move | Repeat


@dataclass(frozen=True, eq=False)
class Plan:
    sizes: Sizes
    """What it is tuned for. It is right for all sizes."""
    reach: Reach
    actions: tuple[Action, ...]
    commits: tuple[Move, ...]
    """The new states, which replace the old only if the call succeeds."""

    def launches(self) -> Iterator[tuple[Launch, int]]:
        """Each with the number of times that it runs."""

        def walk(actions: Sequence[Action], times: int) -> Iterator[tuple[Launch, int]]:
            for action in actions:
                if isinstance(action, Repeat):
                    yield from walk(action.body, times * dims.evaluate(action.count, self.sizes))
                elif isinstance(action, Launch):
                    yield action, times * action.copies

        return walk(self.actions, 1)

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(launch.kernel for launch, _ in self.launches()))


def places(action: Action) -> Iterator[Place]:
    match action:
        case Launch():
            yield from action.places
        case Move():
            yield from (action.to, action.source)
        case Repeat():
            yield action.counter
            yield from (place for inner in action.body for place in places(inner))
