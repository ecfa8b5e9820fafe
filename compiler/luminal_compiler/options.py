"""What a caller can ask of the compiler, and what it hears back meanwhile."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from luminal.errors import UnsupportedError
from luminal.ir.dtypes import Array
from luminal.text import variable
from luminal_compiler.rewriting.egraph import RULES
from luminal_executors.gpus import GPUS

VERSION = "3"
"""Raise it when the same graph would compile to other code."""

_MAX_THREADS = 1024

Lease: TypeAlias = Callable[[], AbstractContextManager[object]]
"""Held while timing, so that the device does nothing else."""


def _default_cache() -> Path:
    return Path(variable("LUMINAL_HOME") or "~/.luminal").expanduser() / "cache" / "schedules"


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    budget: float = 60.0
    """Seconds of search. With 0, the cost model alone picks the schedules."""
    precision: str = "exact"
    threads: int | None = None
    """Of a CPU. A GPU has no use for it."""
    samples: Sequence[Mapping[str, Array]] = ()
    """Real inputs to judge the error of `fast` on. Without any, made-up ones are used."""
    cache: Path | None = field(default_factory=_default_cache)
    """Where searches leave their results for later ones."""
    rules: tuple[str, ...] = RULES
    strategy: Literal["tree", "random"] = "tree"
    """This and `rules` exist to measure what each part of the compiler buys."""

    def __post_init__(self) -> None:
        if self.device not in ("cpu", *GPUS):
            raise UnsupportedError(
                f"Cannot compile for the device {self.device!r}; use 'cpu' or a type of GPU: "
                f"{', '.join(GPUS)}."
            )
        if self.precision not in ("exact", "fast"):
            raise UnsupportedError(f"Unknown precision {self.precision!r}; use 'exact' or 'fast'.")
        if not isinstance(self.budget, int | float) or not 0 <= self.budget < math.inf:
            raise UnsupportedError(f"The budget is {self.budget!r}; give seconds, or 0 for none.")
        if self.threads is not None and self.threads not in range(1, _MAX_THREADS + 1):
            raise UnsupportedError(f"Cannot use {self.threads!r} threads; give 1..{_MAX_THREADS}.")


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float
    """Of the whole compilation."""
    detail: str = ""
