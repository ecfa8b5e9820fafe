"""An event loop whose time passes only when nothing is left to do, and which has no threads."""

import asyncio
import selectors
from contextvars import ContextVar

HOST = ContextVar("host", default=None)
"""Whose task this is. Nothing that it hands to a thread moves before its `thaws_at`."""


class _Sleepless(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Every task waits for another."
        self.now += timeout + 1e-6
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """A thread's work starts and returns after random delays, so any two may overtake."""

    def __init__(self, random):
        self._random, self._clock = random, _Sleepless()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

    def skip(self, seconds):
        """As if every process had been frozen."""
        self._clock.now += seconds

    def run_in_executor(self, executor, function, *arguments):
        return asyncio.shield(self.create_task(self._in_thread(function, arguments)))

    async def _in_thread(self, function, arguments):
        await self._delay()
        try:
            return function(*arguments)
        finally:
            await self._delay()

    async def _delay(self):
        await asyncio.sleep(self._random.expovariate(200))
        while (host := HOST.get()) and host.thaws_at > self.time():
            await asyncio.sleep(host.thaws_at - self.time())


def run(main, random):
    with asyncio.Runner(loop_factory=lambda: VirtualLoop(random)) as runner:
        return runner.run(main)
