"""A schedule is all that is left to choose about a kernel. No choice changes what it computes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

from luminal_compiler.terms import Axis, Sizes
from luminal_compiler.tiles import Kernel

Choice: TypeAlias = tuple[int, ...]
"""The number of an option for each knob of a space, in order."""


class Schedule(Protocol):
    """A back end's own. Equal schedules print as the same code."""

    @property
    def tiles(self) -> Mapping[Axis, int]: ...


class Space(ABC):
    """The schedules of one kernel, as knobs that can each be turned alone."""

    def __init__(self, kernel: Kernel, sizes: Sizes) -> None:
        self.kernel, self.sizes = kernel, sizes
        self.knobs: dict[str, tuple[Any, ...]] = {}
        """The options of each differ as text, which is how the cache keeps them."""

    @abstractmethod
    def schedule(self, choice: Choice) -> Schedule: ...

    def chosen(self, choice: Choice) -> dict[str, Any]:
        pairs = zip(self.knobs.items(), choice, strict=True)
        return {name: options[n] for (name, options), n in pairs}

    def describe(self, choice: Choice) -> dict[str, str]:
        """The knobs that had more than one option."""
        chosen = self.chosen(choice).items()
        return {name: str(option) for name, option in chosen if len(self.knobs[name]) > 1}
