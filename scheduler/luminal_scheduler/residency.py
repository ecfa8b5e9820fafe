"""Which models an executor keeps in memory, and what it tells the gateways about that."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

Key: TypeAlias = tuple[int, str]
"""A model as placement knows it: its organisation and its artifact."""

MOST_MODELS = 4096
"""Even the smallest holds files and mappings open, and a process has only so many."""


@dataclass(frozen=True)
class Holdings:
    version: int
    """Reports come over several sockets, so an older one may arrive later."""
    models: Sequence[Key]
    free_bytes: int


@dataclass
class _Resident(Generic[T]):
    nbytes: int
    model: T | None = None
    users: int = 1
    kept_until: float = 0


class Residency(Generic[K, T]):
    """The most recently used that fit in a number of bytes. One that is larger stays alone."""

    def __init__(self, capacity: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.version = 0
        """It rises whenever a model comes or goes."""
        self.free_bytes = self._capacity = capacity
        self._clock = clock
        self._held: OrderedDict[K, _Resident[T]] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        """Whether it is loaded, or being loaded."""
        return key in self._held

    def loaded(self) -> list[K]:
        return [key for key, resident in self._held.items() if resident.model is not None]

    def use(self, key: K) -> T | None:
        """The model, if it is loaded. It then stays until it is released."""
        if (resident := self._held.get(key)) is None or resident.model is None:
            return None
        resident.users += 1
        return resident.model

    def release(self, key: K) -> None:
        self._held[key].users -= 1
        self._held.move_to_end(key)

    def keep(self, key: K, seconds: float) -> None:
        """For that long, it leaves only after all other idle models."""
        self._held[key].kept_until = self._clock() + seconds

    def can_take(self, nbytes: int, stays: Callable[[K], bool] = lambda _: True) -> bool:
        """Whether that much fits beside the models in use, or beside those of them that stay."""
        in_use = sum(held.nbytes for key, held in self._held.items() if held.users and stays(key))
        return not in_use or in_use + nbytes <= self._capacity

    def reserve(self, key: K, nbytes: int) -> list[T]:
        """Make room for a model, to `fill` or `cancel`. Returns those that had to go."""
        evicted = []
        while self.free_bytes < nbytes or len(self._held) >= MOST_MODELS:
            if (model := self.evict()) is None:
                break
            evicted.append(model)
        self._held[key] = _Resident(nbytes)
        self.free_bytes -= nbytes
        return evicted

    def fill(self, key: K, model: T) -> None:
        """It is then in use."""
        self._held[key].model = model
        self.version += 1

    def cancel(self, key: K) -> None:
        self.free_bytes += self._held.pop(key).nbytes

    def evict(self) -> T | None:
        """Drop the least recently used of those that are idle, if there is one."""
        now = self._clock()
        if not (idle := [key for key, resident in self._held.items() if not resident.users]):
            return None
        return self.drop(min(idle, key=lambda key: self._held[key].kept_until > now))

    def drop(self, key: K) -> T | None:
        """None if it is in use, or not here."""
        if key not in self._held or self._held[key].users:
            return None
        resident = self._held.pop(key)
        self.free_bytes += resident.nbytes
        self.version += 1
        return resident.model
