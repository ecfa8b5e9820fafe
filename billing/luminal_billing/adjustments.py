"""Credits and corrections: new entries on the open invoice, since nothing past may change."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, insert, select

from luminal.client.invoices import Adjustment, NewAdjustment, NewCorrection, NewCredit
from luminal_billing.ledger import Ledger, first_open_month
from luminal_billing.periods import month_name
from luminal_billing.scope import Scope
from luminal_infra.database import Database
from luminal_infra.errors import ConflictError
from luminal_infra.schema.accounts import orgs
from luminal_infra.schema.ledger import adjustments


class Adjustments:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._ledger = Ledger(database)

    def credit(self, org_id: int, wanted: NewCredit, moment: datetime) -> Adjustment:
        stated = {"kind": "credit", "amount_nanousd": -wanted.nanousd}
        with self._database.write(serial=False) as connection:
            self._ledger.lock(connection, [org_id])
            return _enter(connection, org_id, wanted, moment, stated)

    def correct(self, org_id: int, wanted: NewCorrection, moment: datetime) -> Adjustment:
        """Its amount is the difference from the charge as it stands after earlier corrections."""
        receipt = self._ledger.receipt(Scope(org_id), wanted.request_id)
        stated = {
            "kind": "correction",
            "request_id": receipt.id,
            "charge_nanousd": wanted.charge_nanousd,
        }
        column = adjustments.c
        earlier = select(func.sum(column.amount_nanousd)).where(
            column.org_id == org_id, column.request_id == receipt.id
        )
        with self._database.write(serial=False) as connection:
            self._ledger.lock(connection, [org_id])
            standing = receipt.charge_nanousd + int(connection.scalar(earlier) or 0)
            amount = wanted.charge_nanousd - standing
            return _enter(connection, org_id, wanted, moment, stated, amount_nanousd=amount)

    def all(self, org_id: int, request_id: str | None = None) -> list[Adjustment]:
        which = [] if request_id is None else [adjustments.c.request_id == request_id]
        with self._database.read() as connection:
            return entered(connection, org_id, *which)


def entered(connection: Connection, org_id: int, *which: ColumnElement[bool]) -> list[Adjustment]:
    """Oldest first."""
    query = select(adjustments, orgs.c.name.label("org")).join(orgs).where(orgs.c.id == org_id)
    rows = connection.execute(query.where(*which).order_by(adjustments.c.number))
    return [Adjustment(**row) for row in rows.mappings()]


def _enter(
    connection: Connection,
    org_id: int,
    wanted: NewAdjustment,
    moment: datetime,
    stated: dict[str, Any],
    **derived: int,
) -> Adjustment:
    """A repeat must agree with the first in what was stated."""
    stated = stated | {"id": wanted.id, "reason": wanted.reason}
    this = adjustments.c.id == wanted.id
    if not entered(connection, org_id, this):
        invoice = max(month_name(moment), first_open_month(connection, org_id))
        place = {"org_id": org_id, "invoice": invoice, "created_at": moment}
        connection.execute(insert(adjustments).values(stated | derived | place))
    (entry,) = entered(connection, org_id, this)
    if entry.model_dump(include=set(stated)) != stated:
        raise ConflictError(
            f"The id {wanted.id!r} is that of another {entry.kind}; take a new one."
        )
    return entry
