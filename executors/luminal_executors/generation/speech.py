"""What a request to transcribe adds: a window of sound, and Whisper's rules for its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from luminal_executors.signature import Array

SAMPLE = np.dtype("<i2")


@dataclass(frozen=True)
class Timestamps:
    """Text comes in segments, each between two timestamps. Those are the vocabulary's last ids."""

    first: int
    latest_start: int
    """The greatest id that a transcript may begin with."""
    words: int
    """The ids below this one are text."""


@dataclass(frozen=True)
class Speech:
    samples: bytes = field(default=b"", repr=False)
    """Of `SAMPLE`. Silence fills the rest of the window."""
    opening: Sequence[Sequence[int]] = ()
    """A reply begins with the likeliest of each of these, whatever the temperature."""
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()
    """After the opening: the tokens that never come, and those that do not come first."""
    timestamps: Timestamps | None = None

    def window(self, length: int) -> Array:
        samples, window = np.frombuffer(self.samples, SAMPLE), np.zeros(length, np.float32)
        np.multiply(samples, np.float32(2**-15), out=window[: len(samples)])
        return window


class Dictation:
    """Keeps one reply within the rules of its speech."""

    def __init__(self, speech: Speech) -> None:
        self._speech = speech
        self._suppressed = np.array(speech.suppressed, np.intp)
        self._opening = list(speech.opening)
        self._said: list[int] = []
        self._time: int | None = None

    def masked(self, logits: Array) -> Array:
        if self._opening:
            choices, alone = list(self._opening[0]), np.full_like(logits, -np.inf)
            likeliest = choices[logits[choices].argmax()]
            alone[likeliest] = logits[likeliest]
            return alone
        logits = logits.copy()
        logits[self._suppressed] = -np.inf
        if not self._said:
            logits[list(self._speech.suppressed_first)] = -np.inf
        if self._speech.timestamps:
            self._keep_time(logits, self._speech.timestamps)
        return logits

    def accept(self, token: int) -> bool:
        """Whether the reply is complete, which only its end token makes it."""
        if self._opening:
            del self._opening[0]
            return False
        self._said.append(token)
        if self._speech.timestamps and token >= self._speech.timestamps.first:
            self._time = token
        return False

    def _keep_time(self, logits: Array, rules: Timestamps) -> None:
        text, times = logits[: rules.first], logits[rules.first :]
        if self._time is None:
            text[:] = logits[rules.latest_start + 1 :] = -np.inf
            return
        match [token >= rules.first for token in self._said[-2:]]:
            case [False, True]:  # A segment has closed. The next opens, or the reply ends.
                logits[: rules.words] = logits[rules.first : self._time] = -np.inf
            case [*_, True]:  # One has opened, and cannot be empty.
                times[:] = -np.inf
                return
            case _:
                logits[rules.first : self._time + 1] = -np.inf
        # Neighbouring timestamps say nearly the same, so they are weighed together.
        peak = times.max()
        if np.isfinite(peak) and peak + np.log(np.exp(times - peak).sum()) > text.max():
            text[:] = -np.inf
