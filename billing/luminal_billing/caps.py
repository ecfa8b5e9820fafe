"""Spending caps: who may set them, and how much each has left."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, insert, select

from luminal.client.caps import Cap, NewCap, Setter
from luminal.client.records import CapPeriod
from luminal_billing.ledger import Ledger
from luminal_billing.periods import floor, following
from luminal_billing.scope import Scope
from luminal_infra.database import Database
from luminal_infra.errors import ForbiddenError, NotFoundError
from luminal_infra.schema.accounts import api_keys
from luminal_infra.schema.caps import caps

_WHOLE_ORG = ""


@dataclass(frozen=True)
class Author:
    """The key that changes a cap."""

    key_id: str
    operator: bool


def span(period: CapPeriod, moment: datetime) -> tuple[datetime | None, datetime | None]:
    """The start of the period that holds a moment, and of the next."""
    return (None, None) if period == "total" else (floor(moment, period), following(moment, period))


def _binds(org_id: ColumnElement[Any], key_id: ColumnElement[Any]) -> ColumnElement[bool]:
    """Whether a cap is the key's own or its organisation's."""
    return (caps.c.org_id == org_id) & ((caps.c.key_id == key_id) | (caps.c.key_id == _WHOLE_ORG))


CAPPED = select(caps.c.org_id).where(_binds(api_keys.c.org_id, api_keys.c.id)).exists()
"""A column for the query that authenticates a key, so that one without a cap needs no other."""

_BINDING = select(caps).where(_binds(bindparam("org"), bindparam("key")))


def require_uncapped(connection: Connection, key_id: str, action: str) -> None:
    if connection.scalar(select(caps.c.org_id).where(caps.c.key_id == key_id).limit(1)):
        raise ForbiddenError(f"A key with a cap of its own cannot {action}. Use one without.")


def change_within(connection: Connection, author: Author, org_id: int, wanted: NewCap) -> None:
    """Set a cap, or remove it. What is reserved stands, or lowering a cap would make it free."""
    require_uncapped(connection, author.key_id, "change caps")
    setter: Setter = wanted.set_by or ("operator" if author.operator else "admin")
    if wanted.key_id is not None:
        _check_key(connection, author, org_id, wanted.key_id)
    place = {"org_id": org_id, "key_id": wanted.key_id or _WHOLE_ORG, "period": wanted.period}
    rows = connection.execute(select(caps).filter_by(**place))
    limits, limit = {row.set_by: row.limit_nanousd for row in rows}, wanted.limit_nanousd
    lifts = "operator" in limits and (
        "admin" not in limits if limit is None else limit > limits["operator"]
    )
    if not author.operator and (lifts or setter == "operator"):
        raise ForbiddenError("Only the operator may change the operator's cap; yours can be lower.")
    if limit is None and setter not in limits:
        raise NotFoundError(f"The {setter} has set no such cap; `luminal caps` lists them.")
    connection.execute(delete(caps).filter_by(**place, set_by=setter))
    if limit is not None:
        connection.execute(insert(caps).values(**place, set_by=setter, limit_nanousd=limit))


def _check_key(connection: Connection, author: Author, org_id: int, key_id: str) -> None:
    role = connection.scalar(select(api_keys.c.role).filter_by(id=key_id, org_id=org_id))
    if role is None:
        raise NotFoundError(f"No key {key_id!r} in the organisation; `luminal keys` lists them.")
    if role == "operator" and not author.operator:
        raise ForbiddenError("Only the operator may cap an operator's key.")
    if key_id == author.key_id:
        raise ForbiddenError("A key cannot cap itself, since it could not undo that. Use another.")


class Caps:
    def __init__(self, database: Database, ledger: Ledger) -> None:
        self._database = database
        self._ledger = ledger

    def change(self, author: Author, org_id: int, wanted: NewCap) -> None:
        with self._database.write() as connection:
            change_within(connection, author, org_id, wanted)

    def of(self, scope: Scope, moment: datetime) -> list[Cap]:
        """The organisation's come first. Those of revoked keys are left out."""
        revoked = select(api_keys.c.id).filter_by(id=caps.c.key_id)
        query = select(caps).filter_by(org_id=scope.org_id).order_by(*caps.primary_key)
        query = query.where(~revoked.where(api_keys.c.revoked_at.is_not(None)).exists())
        if scope.key_id is not None:
            query = query.filter_by(key_id=scope.key_id)
        with self._database.read() as connection:
            return [self._cap(connection, row, moment) for row in connection.execute(query).all()]

    def binding(
        self, connection: Connection, org_id: int, key_id: str, moment: datetime
    ) -> list[Cap]:
        rows = connection.execute(_BINDING, {"org": org_id, "key": key_id}).all()
        return [self._cap(connection, row, moment) for row in rows]

    def _cap(self, connection: Connection, row: Row[Any], moment: datetime) -> Cap:
        key_id, (start, end) = row.key_id or None, span(row.period, moment)
        return Cap(
            key_id=key_id,
            period=row.period,
            set_by=row.set_by,
            limit_nanousd=row.limit_nanousd,
            spent_nanousd=self._ledger.spent(connection, row.org_id, key_id, start, end),
            resets_at=end,
        )
