"""A GPU's memory: what each model keeps there, and one arena for the calls of them all."""

import weakref
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import accumulate

import numpy as np

from luminal_executors.cuda.driver import Driver, Span
from luminal_executors.cuda.recording import Recording
from luminal_executors.errors import ExecutorError, OutOfMemoryError
from luminal_executors.signature import Array

_ALIGNMENT = 256
_IDLE_BYTES = 512 << 20
"""A larger staging buffer lasts for one call, and a larger arena until a model is closed."""


def starts(lengths: Iterable[int]) -> list[int]:
    """Where each lies when they follow one another, aligned, and last where they all end."""
    return [0, *accumulate(length + -length % _ALIGNMENT for length in lengths)]


class Allocation:
    """It lasts for as long as something refers to it."""

    def __init__(self, span: Span) -> None:
        self.span = span


class Memory:
    """Only a thread whose turn it is may use it."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._arena: Allocation | None = None
        self._staging: Array = np.empty(0, np.uint8)
        # The collector may run in any thread and within a capture, so it only leaves a note.
        self._dropped: deque[Span] = deque()
        self.recordings = weakref.WeakKeyDictionary[object, OrderedDict[Hashable, Recording]]()
        """Each model's. They point into the arena, and go when it does."""

    def allocate(self, nbytes: int) -> Allocation:
        self.sweep()
        allocation = Allocation(self._driver.allocate(max(nbytes, 1)))
        weakref.finalize(allocation, self._dropped.append, allocation.span).atexit = False
        return allocation

    def sweep(self) -> None:
        """Free what nothing refers to any more."""
        while self._dropped:
            with suppress(ExecutorError):  # A lost device has nothing to give back.
                self._driver.free(self._dropped.popleft())

    def arena(self, nbytes: int) -> Span:
        """At least so large. Moving it costs every model its graphs, so it grows generously."""
        held = self._arena.span.nbytes if self._arena else 0
        if self._arena is None or held < nbytes:
            self.sweep()
            if nbytes > (room := held + self._driver.free_bytes()):
                raise OutOfMemoryError(
                    f"This call needs {nbytes / 1e9:.3g} GB of the GPU's memory, and "
                    f"{room / 1e9:.3g} GB are free. Send smaller inputs, or retry later."
                )
            self.drop_arena()
            self._arena = self.allocate(nbytes + min(nbytes, _IDLE_BYTES, (room - nbytes) // 8))
        return self._arena.span

    def drop_arena(self) -> bool:
        """Whether there was one."""
        self.recordings.clear()
        dropped, self._arena = self._arena is not None, None
        return dropped

    def trim(self) -> None:
        """Give back an arena that only a rare call needs, or that no model uses."""
        if self._arena and (self._arena.span.nbytes > _IDLE_BYTES or not self.recordings):
            self.drop_arena()

    def staging(self, nbytes: int) -> Array:
        """Pinned memory, at least so large. It holds what earlier calls left there."""
        if nbytes > _IDLE_BYTES:
            return self._driver.pin(nbytes)
        if nbytes > self._staging.size:
            self._staging = self._driver.pin(min(2 * nbytes, _IDLE_BYTES))
        return self._staging
