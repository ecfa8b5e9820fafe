"""What to ask of the engine for each window of a recording, and what its replies mean. No I/O.

A window may cut a word in two. So the model marks its segments with timestamps, and the next window
starts where the last whole segment ended.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from luminal.bundle import SAMPLE_RATE, TranscriptionTask
from luminal_executors.generation import Delta, Request, Sampling, Speech, Timestamps
from luminal_gateway.errors import BadFieldError
from luminal_gateway.speech.languages import NAMES

_TICK = SAMPLE_RATE // 50
"""The samples from one timestamp to the next."""


@dataclass(frozen=True)
class Window:
    start: int
    mean_logprob: float | None
    silence: float | None
    """The probability that nobody speaks. These two are None unless the transcriber scores."""


@dataclass(frozen=True)
class Segment:
    start: int
    end: int
    """In samples."""
    ids: Sequence[int]
    window: Window


@dataclass(frozen=True)
class Wishes:
    language: str | None = None
    prompt: Sequence[int] = ()
    sampling: Sampling = field(default_factory=Sampling)
    timed: bool = False
    scored: bool = False


class Transcriber:
    """Until it is `done`: read a window at `place`, run its `request`, and `take` the reply."""

    def __init__(self, task: TranscriptionTask, context: int, samples: int, wishes: Wishes) -> None:
        self.place = 0
        self.segments: list[Segment] = []
        self.language = _language(task, wishes.language)
        self._task, self._samples, self._wishes = task, samples, wishes
        self._timed = wishes.timed or samples > task.window_samples
        self._first_time = task.markers.untimed + 1
        # The end of a prompt counts most. It may take half of the context.
        hint = wishes.prompt[max(len(wishes.prompt) - (context // 2 - 1), 0) :]
        self._prompt = [*([task.markers.previous, *hint] if hint else ()), task.markers.start]

    @property
    def done(self) -> bool:
        return self.place > max(self._samples - _TICK, 0)

    def request(self, window: bytes) -> Request:
        task, wishes, opening = self._task, self._wishes, self._opening()
        timestamps = Timestamps(
            self._first_time, self._first_time + task.latest_start, task.markers.end
        )
        speech = Speech(
            window,
            opening,
            (*task.suppressed, task.markers.untimed) if self._timed else task.suppressed,
            task.suppressed_first,
            timestamps if self._timed else None,
        )
        return Request(
            [*self._prompt, *self._foregone()],
            sampling=wishes.sampling,
            end_ids=[task.markers.end],
            logprobs=0 if wishes.scored else None,
            listed_ids=[task.markers.silence],
            speech=speech,
        )

    def take(self, reply: Delta) -> None:
        opened, task = len(self._opening()), self._task
        ids = [token for token in reply.ids[opened:] if token != task.markers.end]
        if self.language is None:
            self.language = next(code for code, x in task.languages.items() if x == reply.ids[0])
        window = Window(self.place, None, None)
        if scores := reply.scores:
            mean = fmean([score.logprob or 0 for score in scores[opened:]] or [0])
            window = Window(self.place, mean, math.exp(scores[0].top[0].logprob or 0))
        length = min(task.window_samples, self._samples - self.place)
        pieces, heard = self._cut(ids, length) if self._timed else ([(0, length, ids)], length)
        for start, end, own in pieces:
            if any(token < task.markers.end for token in own):
                start, end = (self.place + min(time, length) for time in (start, end))
                self.segments.append(Segment(start, end, own, window))
        self.place += max(heard, _TICK)

    def _preamble(self) -> list[list[int]]:
        """The choices for each token between the start and the words."""
        task, preamble = self._task, []
        if languages := task.languages:
            known = [languages[self.language]] if self.language else list(languages.values())
            preamble += [known, [task.markers.transcribe]]
        return preamble if self._timed else [*preamble, [task.markers.untimed]]

    def _opening(self) -> list[list[int]]:
        """Only right after the start does the model say which language it hears, or that none."""
        return self._preamble() if self.language is None or self._wishes.scored else []

    def _foregone(self) -> list[int]:
        return [] if self._opening() else [token for (token,) in self._preamble()]

    def _cut(self, ids: list[int], length: int) -> tuple[list[tuple[int, int, list[int]]], int]:
        """The whole segments with their times, and how much of the window is dealt with."""
        is_time = [token >= self._first_time for token in ids]
        times = [(token - self._first_time) * _TICK for token in ids]
        seams = [n for n in range(1, len(ids)) if is_time[n - 1] and is_time[n]]
        if not seams:
            return [(0, max([0, *times]) or length, ids)], length
        finished = is_time[-2:] == [False, True]  # No segment opened after the last one closed.
        edges = pairwise([0, *seams, *([len(ids)] if finished else ())])
        pieces = [(times[start], times[end - 1], ids[start:end]) for start, end in edges]
        return pieces, length if finished else min(pieces[-1][1], length)


def _language(task: TranscriptionTask, wanted: str | None) -> str | None:
    """Its code, from that or from its name. None if it is to be detected."""
    if wanted is None:
        return None if task.languages else "en"
    known = sorted(task.languages) or ["en"]
    for code in known:
        if wanted.lower() in (code, NAMES.get(code)):
            return code
    raise BadFieldError("language", f"{wanted!r:.50} is not among the model's: {', '.join(known)}")
