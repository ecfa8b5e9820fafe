import asyncio
import itertools

import pytest

from luminal_infra.lookup import CachedLookup


def test_a_value_is_fetched_again_only_when_it_is_old_or_forgotten():
    fetches, now = itertools.count(), 0.0
    lookup = CachedLookup(lambda _: next(fetches), seconds=2, clock=lambda: now)

    async def work():
        nonlocal now
        assert await asyncio.gather(*(lookup("key") for _ in range(5))) == [0] * 5
        now = 1.9
        assert await lookup("key") == 0
        now = 2.0
        assert await lookup("key") == 1
        lookup.forget()
        assert await lookup("key") == 2

    asyncio.run(work())


def test_a_failure_is_not_remembered():
    known = {}
    lookup = CachedLookup(known.__getitem__)

    async def work():
        with pytest.raises(KeyError):
            await lookup("key")
        known["key"] = 7
        assert await lookup("key") == 7

    asyncio.run(work())
