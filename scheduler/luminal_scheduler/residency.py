"""Which models an executor keeps in memory."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class _Resident(Generic[T]):
    model: T
    nbytes: int
    users: int = 0


class Residency(Generic[T]):
    """The most recently used that fit in a number of bytes. One that is larger stays alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._held: OrderedDict[Hashable, _Resident[T]] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held

    def use(self, key: Hashable) -> T:
        """It stays until it is released."""
        self._held[key].users += 1
        return self._held[key].model

    def release(self, key: Hashable) -> None:
        self._held[key].users -= 1
        self._held.move_to_end(key)

    def can_take(self, nbytes: int) -> bool:
        in_use = sum(resident.nbytes for resident in self._held.values() if resident.users)
        return not in_use or in_use + nbytes <= self._capacity

    def make_room(self, nbytes: int) -> list[T]:
        """Drop what must go for `nbytes` more to fit, and return it."""
        excess = sum(held.nbytes for held in self._held.values()) + nbytes - self._capacity
        evicted = []
        for key, resident in list(self._held.items()):
            if excess > 0 and not resident.users:
                evicted.append(self._held.pop(key).model)
                excess -= resident.nbytes
        return evicted

    def evict(self) -> T | None:
        """Drop the least recently used of those that are idle, if there is one."""
        idle = (key for key, resident in self._held.items() if not resident.users)
        return None if (key := next(idle, None)) is None else self._held.pop(key).model

    def add(self, key: Hashable, model: T, nbytes: int) -> None:
        self._held[key] = _Resident(model, nbytes)
