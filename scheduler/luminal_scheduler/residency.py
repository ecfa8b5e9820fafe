"""Which models an executor keeps in memory."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Residency(Generic[T]):
    """The most recently used that fit in a number of bytes. One that is larger stays alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._held: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def use(self, key: Hashable) -> T | None:
        if key not in self._held:
            return None
        self._held.move_to_end(key)
        return self._held[key][0]

    def make_room(self, nbytes: int) -> list[T]:
        """Drop what must go for `nbytes` more to fit, and return it."""
        excess = sum(size for _, size in self._held.values()) + nbytes - self._capacity
        evicted = []
        while excess > 0 and self._held:
            _, (model, size) = self._held.popitem(last=False)
            evicted.append(model)
            excess -= size
        return evicted

    def add(self, key: Hashable, model: T, nbytes: int) -> None:
        self._held[key] = model, nbytes
