"""What one request of a capped key has set aside. It is never charged more than that."""

import asyncio

from luminal.client.billing import Receipt
from luminal.client.caps import Cap
from luminal.money import dollars
from luminal_billing.leases import Entry
from luminal_billing.purses import Hold, Purses
from luminal_billing.receipts import Ticket
from luminal_billing.shares import charge
from luminal_infra.errors import CapReachedError, OverloadedError

_JITTER_NS = 1_000_000
_MOST_HOLDS = 1024
_LEAST_PATIENCE = 1.0  # Seconds. A trip to the database is not a wait for others.
_LEAST_PAID_PERCENT = 80
"""Of a result's price. Or small caps and low estimates would buy large work for little."""
_PERIODS = {"day": "a day", "month": "a month", "total": "in total"}


class Reservation:
    """It takes nanoseconds, and prices them as the ticket does. Whoever makes one releases it."""

    def __init__(self, purses: Purses, org_id: int, ticket: Ticket) -> None:
        self._hold = Hold()
        self._purse = purses.enter(org_id, ticket.key_id, ticket.created_at, self._hold)
        self._rate = ticket.price.nanousd_per_second

    async def admit(self, estimate_ns: int, ahead_ns: int, patience: float) -> None:
        """Reserve with a margin before running. If others hold what is left, wait for them."""
        purse, hold = self._purse, self._hold
        needed = hold.needed = self._price(max(estimate_ns, 1))
        wanted = self._price(2 * estimate_ns + ahead_ns + _JITTER_NS)
        hold.reserved += purse.take_at_once(wanted)
        if hold.reserved >= needed:
            return
        patience = max(patience, _LEAST_PATIENCE) if len(purse.holds) <= _MOST_HOLDS else 0
        try:
            async with asyncio.timeout(patience), purse.line:
                while hold.reserved < needed:
                    left = min((cap.left_nanousd for cap in purse.caps), default=2 * wanted)
                    amount = max(needed, min(wanted, left // 2))
                    if taken := await purse.take(amount, amount):
                        hold.reserved += taken
                    elif self._short_of(needed):
                        raise self.refusal(max(estimate_ns, 1))
                    else:
                        await purse.wait()
        except TimeoutError:
            raise OverloadedError(
                f"Requests in progress have reserved what is left under {self._tightest()}. "
                "Retry shortly, or send fewer at once."
            ) from None

    async def cover(self, used_ns: int, ahead_ns: int = 0) -> bool:
        """Whether the time used so far could be reserved. If there is room, so is some ahead."""
        await self._take_up_to(used_ns + ahead_ns)
        return self._claim(used_ns)

    async def require(self, execution_ns: int) -> None:
        """Before the caller gets what took so long to make. A refusal leaves others their room."""
        purse, hold = self._purse, self._hold
        taken = await self._take_up_to(execution_ns)
        least = _LEAST_PAID_PERCENT * self._price(execution_ns)
        if 100 * hold.reserved < least and 100 * purse.within_reach_of(hold) < least:
            purse.give_back(hold, taken)
            raise self.refusal(execution_ns)
        self._claim(execution_ns)

    def refusal(self, execution_ns: int) -> CapReachedError:
        """Of several caps that are short, it names the one that stays so longest."""
        price = self._price(execution_ns)
        if not (short := self._short_of(price)):
            return CapReachedError(
                "This request needs more than it reserved, and others in progress have reserved "
                f"the rest of {self._tightest()}. Retry, with fewer at once."
            )
        cap = max(short, key=_reset)
        resets = (
            f"resets at {cap.resets_at:%Y-%m-%d %H:%M} UTC" if cap.resets_at else "never resets"
        )
        who = "The operator" if cap.set_by == "operator" else "An admin"
        return CapReachedError(
            f"The {_name(cap)}, has too little left for this request, "
            f"which takes about {dollars(price)}. "
            f"It {resets}. {who} can raise it with `luminal caps set`."
        )

    async def entry(self, receipt: Receipt) -> Entry:
        """What cannot be reserved even now is waived."""
        await self.cover(receipt.execution_ns)
        lease = self._purse.lease
        return Entry(lease.org_id, receipt, lease).limited_to(self._hold.reserved)

    def release(self, charged: int) -> None:
        self._purse.release(self._hold, charged)

    async def _take_up_to(self, execution_ns: int) -> int:
        """Of the room that nobody has reserved. Returns how much that added."""
        if (lacking := self._price(execution_ns) - self._hold.reserved) <= 0:
            return 0
        taken = await self._purse.take(0, lacking)
        self._hold.reserved += taken
        return taken

    def _claim(self, used_ns: int) -> bool:
        hold, price = self._hold, self._price(used_ns)
        hold.needed = max(hold.needed, price)
        self._purse.give_margins_to(hold)
        return hold.reserved >= price

    def _price(self, execution_ns: int) -> int:
        return charge(execution_ns, self._rate)

    def _short_of(self, nanousd: int) -> list[Cap]:
        return [cap for cap in self._purse.caps if cap.left_nanousd < nanousd]

    def _tightest(self) -> str:
        caps = self._purse.caps
        return f"the {_name(caps[0])}" if caps else "a spending cap"


def _name(cap: Cap) -> str:
    whose = f"key {cap.key_id}" if cap.key_id else "your organisation"
    return f"spending cap of {whose}, {dollars(cap.limit_nanousd)} {_PERIODS[cap.period]}"


def _reset(cap: Cap) -> float:
    return cap.resets_at.timestamp() if cap.resets_at else float("inf")
