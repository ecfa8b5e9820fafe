"""A short memory in front of the database, which keeps queries off the request path."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class CachedLookup(Generic[K, V]):
    """Remembers the results of a blocking function, but not its failures.

    A change made by this process shows at once, through `forget`; one made by another process
    shows within `seconds`.
    """

    def __init__(
        self,
        fetch: Callable[[K], V],
        seconds: float = 2.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._fetch = fetch
        self._seconds = seconds
        self._clock = clock
        self._values: dict[K, asyncio.Task[V]] = {}
        self._expiry = 0.0

    async def __call__(self, key: K) -> V:
        if (now := self._clock()) >= self._expiry:
            self._values, self._expiry = {}, now + self._seconds
        # A fetch that `forget` overtakes fills the discarded dictionary, not the new one.
        values = self._values
        if (fetch := values.get(key)) is None:  # Callers who come meanwhile share this fetch.
            fetch = values[key] = asyncio.create_task(asyncio.to_thread(self._fetch, key))
        try:
            return await asyncio.shield(fetch)
        except Exception:
            values.pop(key, None)
            raise

    def forget(self) -> None:
        self._values = {}
