"""Work in the background, which outlasts any spell without the database or the store."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from luminal_infra.errors import UnavailableError

_log = logging.getLogger(__name__)


@contextmanager
def surviving(complaint: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:  # An outage is logged once, by what is out.
        _log.debug("%s: %s", complaint, error)
    except Exception:
        _log.exception(complaint)


async def each_minute(*chores: Callable[[], None], when: Callable[[], bool] = lambda: True) -> None:
    while True:
        await asyncio.sleep(60)
        for chore in chores if when() else ():
            with surviving(f"{chore.__qualname__} failed"):
                await asyncio.to_thread(chore)
