"""Ends the requests in progress whose key is revoked or expires."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from luminal_gateway.accounts import Accounts
from luminal_gateway.chores import surviving
from luminal_infra.errors import AbandonedError, AuthenticationError

_ROUND_SECONDS = 1.0


class KeyEndedError(AuthenticationError, AbandonedError):
    """As after hanging up, what was generated is paid for: or a short key would get it free."""

    def __init__(self) -> None:
        super().__init__("The API key was revoked or expired during this request. Use another.")


class Vigil:
    """One query a second covers all requests, and there is none while the gateway is idle."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._watched: dict[Callable[[KeyEndedError], None], str] = {}

    @contextmanager
    def over(self, key_id: str, interrupt: Callable[[KeyEndedError], None]) -> Iterator[None]:
        """`interrupt` is called at most once, and only during the block."""
        self._watched[interrupt] = key_id
        try:
            yield
        finally:
            self._watched.pop(interrupt, None)

    async def work(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            with surviving("Cannot look for ended keys"):
                await self.look()

    async def look(self) -> None:
        if not self._watched:
            return
        ended = await asyncio.to_thread(self._accounts.ended, set(self._watched.values()))
        for interrupt in [each for each, key_id in self._watched.items() if key_id in ended]:
            del self._watched[interrupt]
            interrupt(KeyEndedError())
