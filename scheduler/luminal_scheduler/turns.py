"""Whose turn it is on an executor, among its batch and its models that are generating."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# Or after a long batch, its organisation would wait that long for each of the others.
_MOST_OWED_NS = 10**9


@dataclass(eq=False)
class _Claim:
    org_id: int
    since_ns: int = 0


class Turns:
    """A lock that goes to the organisation which has held it least, and else to who came first.

    Idling earns no credit: an organisation that comes back starts level with the one served last,
    unless it is still ahead of that one.
    """

    def __init__(self, clock: Callable[[], int] = time.monotonic_ns) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._holder: _Claim | None = None
        self._waiting: list[_Claim] = []
        self._used_ns: dict[int, int] = {}
        self._level_ns = 0

    @contextmanager
    def take(self, org_id: int) -> Iterator[None]:
        claim = _Claim(org_id)
        with self._changed:
            self._account()
            self._used_ns[org_id] = max(self._used_ns.get(org_id, 0), self._level_ns)
            self._waiting.append(claim)
            self._changed.notify_all()  # The new level may have put another waiter first.
            self._changed.wait_for(lambda: self._holder is None and self._next() is claim)
            self._waiting.remove(claim)
            self._holder, claim.since_ns = claim, self._clock()
        try:
            yield
        finally:
            with self._changed:
                self._account()
                self._holder = None
                self._forget()
                self._changed.notify_all()

    def over(self) -> bool:
        """For the holder, between steps: whether one who waits has had no more than it has."""
        if not self._waiting:
            return False
        with self._changed:
            self._account()
            return self._used_ns[self._next().org_id] <= self._level_ns

    def _next(self) -> _Claim:
        return min(self._waiting, key=lambda claim: self._used_ns[claim.org_id])

    def _account(self) -> None:
        if holder := self._holder:
            now = self._clock()
            self._used_ns[holder.org_id] += now - holder.since_ns
            self._level_ns, holder.since_ns = self._used_ns[holder.org_id], now
            for org_id in (claim.org_id for claim in self._waiting):
                self._used_ns[org_id] = max(self._used_ns[org_id], self._level_ns - _MOST_OWED_NS)

    def _forget(self) -> None:
        """The level can fall as far as a waiter stands. Nobody who comes back starts below that."""
        waiting = {claim.org_id: self._used_ns[claim.org_id] for claim in self._waiting}
        floor_ns = min([self._level_ns, *waiting.values()])
        self._used_ns = {org: ns for org, ns in self._used_ns.items() if ns > floor_ns} | waiting
