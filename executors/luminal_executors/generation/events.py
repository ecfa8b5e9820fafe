"""What comes out of the engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Finish: TypeAlias = Literal["stop", "length"]


@dataclass(slots=True)
class Score:
    """A token's likelihood by the model itself, before any bias, penalty or temperature."""

    id: int
    piece: bytes
    logprob: float | None
    """None for a prompt's first token."""
    top: Sequence["Score"] = ()


@dataclass(slots=True)
class Delta:
    """What one choice has gained."""

    request: int
    choice: int
    ids: list[int] = field(default_factory=list)
    text: str = ""
    """It lags behind `ids` while a character is incomplete, or a stop string may be starting."""
    scores: list[Score] = field(default_factory=list)
    """One for each of `ids`, if asked for."""
    prompt_scores: Sequence[Score] = ()
    """In the first delta of each choice, if asked for."""
    finish: Finish | None = None

    def merge_into(self, unread: "dict[tuple[int, int], Delta]") -> None:
        """Keep one delta for each choice, however long nobody reads."""
        first = unread.setdefault((self.request, self.choice), self)
        if first is not self:
            first.ids += self.ids
            first.text += self.text
            first.scores += self.scores
            first.finish = self.finish


@dataclass(frozen=True)
class Ending:
    """The last news of a request."""

    request: int
    prompt_tokens: int
    cached_tokens: int
    """Those of the prompt's tokens that the prefix cache had."""
    completion_tokens: int
    preemptions: int = 0
    error: str | None = None
    """Why it failed, if it did."""
    out_of_memory: bool = False
    """Whether it failed because the device was too full, which is no fault of its own."""


@dataclass(slots=True)
class Step:
    """One native call."""

    execution_ns: int
    work: dict[int, int] = field(default_factory=dict)
    """The tokens that each request had in it."""
    redone: dict[int, int] = field(default_factory=dict)
    """How many of those it had computed before, and lost to a preemption."""
    deltas: list[Delta] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)
