"""A gateway's side of caps: its leases, from which requests reserve in memory."""

import asyncio
import logging
import math
import secrets
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.exc import SQLAlchemyError

from luminal.client.caps import Cap
from luminal_billing.leases import Bid, Lease, Leases
from luminal_billing.periods import floor

FRESH_SECONDS = 2.0
"""No request reserves from a lease that has not seen the caps for so long."""

_ROUND_SECONDS = 0.5
_IDLE_SECONDS = 5.0
_POLL_SECONDS = 0.05
_log = logging.getLogger(__name__)


def _now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(eq=False)
class Hold:
    """One request's part of a purse."""

    reserved: int = 0
    needed: int = 0
    """As far as is known."""

    @property
    def margin(self) -> int:
        return max(self.reserved - self.needed, 0)


class Purse:
    """One lease, as its gateway knows it. The amounts count from the lease's start."""

    def __init__(self, lease: Lease, leases: Leases) -> None:
        self.lease = lease
        self.caps: list[Cap] = []
        """The one with the least room comes first."""
        self.holds: list[Hold] = []
        self.line = asyncio.Lock()
        """New requests take their turns here, so that small ones cannot starve a large one."""
        self.renewed_at = self.used_at = -math.inf
        self._leases = leases
        self._ceiling = self._charged = self._reserved = 0
        self._renewing = asyncio.Lock()
        self._released = asyncio.Event()

    def take_at_once(self, amount: int) -> int:
        """All of it if that needs no trip and passes nobody in line, or else nothing."""
        if self.line.locked() or not self._has(amount):
            return 0
        self._reserved += amount
        return amount

    async def take(self, least: int, most: int) -> int:
        """Reserve as much as there is up to `most`, or nothing if that is less than `least`."""
        if not self._has(most):
            async with self._renewing:
                if not self._has(most):
                    self.renewed_at = -math.inf  # So that nobody takes what this counts on.
                    await self._renew(least, most)
        amount = min(most, self._free) if self._free >= least else 0
        self._reserved += amount
        return amount

    def give_back(self, hold: Hold, amount: int) -> None:
        hold.reserved -= amount
        self._reserved -= amount

    def within_reach_of(self, hold: Hold) -> int:
        return hold.reserved + sum(other.margin for other in self.holds if other is not hold)

    def give_margins_to(self, hold: Hold) -> None:
        """What one request needs counts for more than what the others may come to need."""
        for other in self.holds:
            if (lacking := hold.needed - hold.reserved) <= 0:
                return
            moved = min(lacking, other.margin)
            other.reserved -= moved
            hold.reserved += moved

    def release(self, hold: Hold, charged: int) -> None:
        self.holds.remove(hold)
        self._reserved -= hold.reserved
        self._charged += charged
        self._released.set()

    async def wait(self) -> None:
        """Until there may be more to take. Other leases' news comes only by asking."""
        self._released.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await self._released.wait()

    async def renew(self) -> None:
        async with self._renewing:
            await self._renew(0, 0)

    async def close(self) -> None:
        async with self._renewing:
            await asyncio.to_thread(self._leases.close, self.lease)

    @property
    def _free(self) -> int:
        return self._ceiling - self._charged - self._reserved

    def _has(self, amount: int) -> bool:
        return amount <= self._free and _now() - self.renewed_at < FRESH_SECONDS

    async def _renew(self, least: int, most: int) -> None:
        started, used = _now(), self._charged + self._reserved
        bid = Bid(self._charged, max(self._ceiling, used), used + least, used + most)
        self._ceiling, self.caps = await asyncio.to_thread(self._leases.renew, self.lease, bid)
        self.renewed_at = started


class Purses:
    """One for each capped key that has called lately."""

    def __init__(self, leases: Leases) -> None:
        self._leases = leases
        self._purses: dict[tuple[str, datetime], Purse] = {}

    def enter(self, org_id: int, key_id: str, arrival: datetime, hold: Hold) -> Purse:
        """It stays open until each hold is released."""
        day = floor(arrival, "day")
        if (purse := self._purses.get((key_id, day))) is None:
            lease = Lease(f"lease_{secrets.token_hex(12)}", org_id, key_id, day)
            purse = self._purses[key_id, day] = Purse(lease, self._leases)
        purse.holds.append(hold)
        purse.used_at = _now()
        return purse

    async def reconsider(self, org_id: int) -> None:
        """After a change to an organisation's caps."""
        own = [purse for purse in self._purses.values() if purse.lease.org_id == org_id]
        await asyncio.gather(*(purse.renew() for purse in own))

    async def work(self) -> None:
        """Until cancelled, renew the leases in use before a request has to, and close the rest."""
        try:
            while True:
                await asyncio.sleep(_ROUND_SECONDS)
                for purse in list(self._purses.values()):
                    await self._tend(purse)
        finally:
            with suppress(SQLAlchemyError):
                for purse in self._purses.values():
                    self._leases.close(purse.lease)

    async def _tend(self, purse: Purse) -> None:
        try:
            if not purse.holds and _now() - purse.used_at > _IDLE_SECONDS:
                del self._purses[purse.lease.key_id, purse.lease.day]
                await purse.close()
            elif _now() - purse.renewed_at >= FRESH_SECONDS / 2:
                await purse.renew()
        except SQLAlchemyError as error:  # The lease expires, or the next request renews it.
            _log.debug("Cannot tend a lease: %s", error)
