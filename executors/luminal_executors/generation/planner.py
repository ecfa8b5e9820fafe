"""Which tokens of which sequences make the next step. No model, no clock."""

from collections import deque
from typing import NamedTuple

from luminal_executors.generation.limits import Limits
from luminal_executors.generation.pages import Pages
from luminal_executors.generation.sequences import Sequence

_MOST_SCORED = 128
"""Tokens of prompts in one step. Each takes a row of logits, as long as the vocabulary."""


class Chunk(NamedTuple):
    sequence: Sequence
    start: int
    end: int


class Planner:
    """First come, first served. When pages run out, the latest to come gives up its own.

    So the oldest sequence always advances, and only the newest that runs can be within its prompt.

    A sequence with a source shares no pages, since its tokens alone do not say what they hold. Its
    first step is its own, so that nobody else pays for its encoder.
    """

    def __init__(self, limits: Limits) -> None:
        self.pages = Pages(limits.pages)
        self.running: list[Sequence] = []
        self.waiting: deque[Sequence] = deque()
        self._capacity = limits.pages
        self._page_tokens = limits.page_tokens
        self._most_running = limits.sequences
        self._source_pages = limits.source_pages

    def plan(self, prompt_tokens: int) -> list[Chunk]:
        """A token for each sequence that is replying, and about `prompt_tokens` of prompts."""
        if self._source_pages and self._admit():
            return [self._advance(newcomer := self.running[-1], len(newcomer.tokens))]
        chunks: list[Chunk] = []
        room = prompt_tokens + len(self.running)
        while room > 0 and (len(chunks) < len(self.running) or self._admit_beside_others()):
            sequence = self.running[len(chunks)]
            if not self._grow(sequence):
                break
            if sequence.scoring:
                room = min(room, _MOST_SCORED)
            start = sequence.computed
            chunks.append(self._advance(sequence, min(len(sequence.tokens), start + room)))
            room -= sequence.computed - start
        return chunks

    def remove(self, sequence: Sequence) -> None:
        (self.running if sequence.pages else self.waiting).remove(sequence)
        self.pages.release(sequence.pages)
        sequence.pages = []

    def start_over(self) -> None:
        """After a step that did not run, since the pages that it was to fill have been promised."""
        while self.running:
            self._preempt(self.running[-1])
        self.pages = Pages(self._capacity)

    def _admit_beside_others(self) -> bool:
        return not self._source_pages and self._admit()

    def _admit(self) -> bool:
        """Start the next in line, with pages for all of its tokens."""
        if not self.waiting or len(self.running) == self._most_running:
            return False
        sequence, size = self.waiting[0], self._page_tokens
        found = self.pages.find(sequence.key(i, size) for i in range(sequence.skippable // size))
        needed = self._source_pages + -(-len(sequence.tokens) // size)
        # A page stays spare for each that runs, or the newcomer would be preempted at once.
        if needed - self.pages.held(found) + len(self.running) > self.pages.available:
            return False
        sequence.pages = [self.pages.share(page) for page in found]
        sequence.pages += [self.pages.take() for _ in range(needed - len(found))]
        sequence.computed = len(found) * size
        if sequence.choice == 0 and not sequence.lost:
            sequence.job.cached_tokens = sequence.computed
        self.running.append(self.waiting.popleft())
        return True

    def _grow(self, sequence: Sequence) -> bool:
        """Make room for its last token. False if the sequence itself had to make way."""
        if len(sequence.tokens) <= (len(sequence.pages) - self._source_pages) * self._page_tokens:
            return True
        while not self.pages.available:
            self._preempt(latest := self.running[-1])
            if latest is sequence:
                return False
        sequence.pages.append(self.pages.take())
        return True

    def _preempt(self, sequence: Sequence) -> None:
        self.remove(sequence)
        sequence.lost, sequence.computed = max(sequence.lost, sequence.computed), 0
        sequence.job.preemptions += 1
        self.waiting.appendleft(sequence)

    def _advance(self, sequence: Sequence, end: int) -> Chunk:
        # Each layer writes the cache before it reads, so a page can be shared in the very step
        # that fills it. That is how the choices of one request compute their prompt once.
        start, size = sequence.computed, self._page_tokens
        for page in () if self._source_pages else range(start // size, end // size):
            self.pages.publish(sequence.pages[page], sequence.key(page, size))
        sequence.computed = end
        return Chunk(sequence, start, end)
