"""The database's side of caps, which alone keeps them, whatever a gateway believes.

A gateway leases a part of what a key's caps have left, and draws each charge from that lease in
the receipt's own transaction. All of it happens under the organisation's lock, so under any cap
what is spent and what leases hold never rise above the limit together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple, Self

from sqlalchemy import Connection, bindparam, delete, insert, select

from luminal.client.billing import Receipt
from luminal.client.caps import Cap
from luminal_billing.bulk import Bulk
from luminal_billing.caps import Caps, span
from luminal_billing.ledger import Ledger
from luminal_infra.database import Database
from luminal_infra.schema.caps import leases

LIFE = timedelta(seconds=30)
"""Of a lease that is not renewed, by the database's clock."""

_SPARE_PARTS = 32
_MOST_SPARE = 1_000_000
_UNLIMITED = 2**62
_THIS = leases.c.id == bindparam("lease")
_OF_ORG = leases.c.org_id == bindparam("org")
_DRAW = Bulk(
    "UPDATE leases SET charged_nanousd = charged_nanousd + ? "
    "WHERE id = ? AND granted_nanousd - charged_nanousd >= ? RETURNING id"
)
_REMOVE = delete(leases).where(_THIS).returning(leases.c.granted_nanousd, leases.c.charged_nanousd)
_EXPIRE = delete(leases).where(_OF_ORG, leases.c.expires_at <= bindparam("now"))
_HELD = select(leases.c.key_id, leases.c.day, leases.c.granted_nanousd - leases.c.charged_nanousd)
_HELD = _HELD.where(_OF_ORG)


@dataclass(frozen=True, eq=False)
class Lease:
    """It pays for the requests that arrive on one day, however late they end."""

    id: str
    org_id: int
    key_id: str
    day: datetime


@dataclass(frozen=True)
class Entry:
    """A receipt on its way to the ledger. That of a capped key has a lease."""

    org_id: int
    receipt: Receipt
    lease: Lease | None = None

    def limited_to(self, nanousd: int) -> Self:
        receipt = self.receipt
        if (excess := receipt.charge_nanousd - nanousd) <= 0:
            return self
        cut = {"charge_nanousd": nanousd, "waived_nanousd": receipt.waived_nanousd + excess}
        return replace(self, receipt=receipt.model_copy(update=cut))


class Bid(NamedTuple):
    """What a gateway knows of its lease, and what it asks for. All count from the lease's start."""

    charged: int
    kept: int
    """What it has promised, or may promise meanwhile. That stays even under a lowered cap."""
    least: int
    """A ceiling below this is of no use."""
    most: int


class Grant(NamedTuple):
    ceiling: int
    """How far the lease's charges and reservations may go together."""
    caps: list[Cap]
    """The one with the least room comes first."""


class Leases:
    def __init__(self, database: Database, ledger: Ledger) -> None:
        self._database = database
        self._ledger = ledger
        self._caps = Caps(database, ledger)

    def renew(self, lease: Lease, bid: Bid) -> Grant:
        """It adds a little to spare, from which the next requests reserve without asking."""
        with self._database.write(serial=False) as connection:
            self._ledger.lock(connection, [lease.org_id])
            granted, charged = connection.execute(_REMOVE, {"lease": lease.id}).first() or (0, 0)
            charged, now = max(charged, bid.charged), self._database.now(connection)
            room, caps = self._room(connection, lease, now)
            spare = min(max(charged + room - bid.most, 0) // _SPARE_PARTS, _MOST_SPARE)
            ceiling = min(bid.most + spare, charged + room) if charged + room >= bid.least else 0
            granted = max(ceiling, min(granted, bid.kept), charged)
            amounts = {"granted_nanousd": granted, "charged_nanousd": charged}
            connection.execute(insert(leases), vars(lease) | amounts | {"expires_at": now + LIFE})
        return Grant(ceiling, caps)

    def close(self, lease: Lease) -> None:
        with self._database.write(serial=False) as connection:
            self._ledger.lock(connection, [lease.org_id])
            connection.execute(_REMOVE, {"lease": lease.id})

    def settle(self, entries: Sequence[Entry]) -> list[int]:
        with self._database.write(serial=False) as connection:
            return self.settle_within(connection, entries)

    def settle_at_once(self, entries: Sequence[Entry]) -> list[int] | None:
        """Unless that would block."""
        return self._database.write_at_once(partial(self.settle_within, entries=entries))

    def settle_within(self, connection: Connection, entries: Sequence[Entry]) -> list[int]:
        """Append the receipts, and give what each was charged. A repeat is charged nothing."""
        owed: dict[Lease, int] = {}
        for entry in entries:
            if entry.lease and entry.receipt.charge_nanousd:
                owed[entry.lease] = owed.get(entry.lease, 0) + entry.receipt.charge_nanousd
        if owed:
            self._ledger.lock(connection, {entry.org_id for entry in entries})
        lapsed = {lease for lease, charge in owed.items() if not _draw(connection, lease, charge)}
        if not lapsed:
            return self._append(connection, entries)
        backed = [entry for entry in entries if entry.lease not in lapsed]
        charges = iter(self._append(connection, backed))
        return [
            self._settle_late(connection, entry) if entry.lease in lapsed else next(charges)
            for entry in entries
        ]

    def _append(self, connection: Connection, entries: Sequence[Entry]) -> list[int]:
        """Their charges have been drawn already, so those of repeats go back."""
        pairs = [(entry.org_id, entry.receipt) for entry in entries]
        appended = self._ledger.append(connection, pairs)
        new = {id(receipt) for _, receipt in appended}
        charges = []
        for entry in entries:
            charge, is_new = entry.receipt.charge_nanousd, id(entry.receipt) in new
            if entry.lease and charge and not is_new:
                _draw(connection, entry.lease, -charge)
            charges.append(charge if is_new else 0)
        return charges

    def _settle_late(self, connection: Connection, entry: Entry) -> int:
        """Its lease has expired, and what it held may be another's. It pays what room there is."""
        assert entry.lease
        connection.execute(_REMOVE, {"lease": entry.lease.id})
        room, _ = self._room(connection, entry.lease, self._database.now(connection))
        receipt = entry.limited_to(max(room, 0)).receipt
        is_new = self._ledger.append(connection, [(entry.org_id, receipt)])
        return receipt.charge_nanousd if is_new else 0

    def _room(self, connection: Connection, lease: Lease, now: datetime) -> tuple[int, list[Cap]]:
        """What is neither spent nor held under the key's caps. A lowered one makes it negative."""
        connection.execute(_EXPIRE, {"org": lease.org_id, "now": now})
        held = connection.execute(_HELD, {"org": lease.org_id}).all()

        def room(cap: Cap) -> int:
            period = span(cap.period, lease.day)
            return cap.left_nanousd - sum(
                int(amount)
                for key_id, day, amount in held
                if cap.key_id in (None, key_id) and span(cap.period, day) == period
            )

        caps = sorted(
            self._caps.binding(connection, lease.org_id, lease.key_id, lease.day), key=room
        )
        return room(caps[0]) if caps else _UNLIMITED, caps


def _draw(connection: Connection, lease: Lease, charge: int) -> bool:
    return bool(_DRAW.run(connection, [(charge, lease.id, charge)]))
