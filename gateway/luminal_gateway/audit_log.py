"""Who changed what. An attempt is written before it runs, so no change is without its entry."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import RowMapping, Select, insert, select

from luminal.client.access import Actor, AuditEntry
from luminal_gateway.accounts import Caller
from luminal_infra.database import Database
from luminal_infra.schema.accounts import api_keys, orgs
from luminal_infra.schema.accounts import audit_attempts as attempts
from luminal_infra.schema.accounts import audit_outcomes as outcomes


class AuditLog:
    """An organisation's log has all that its own keys tried, and what an operator did to it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(
        self,
        request_id: str,
        caller: Caller,
        *,
        action: str,
        method: str,
        path: str,
        details: Mapping[str, Any],
    ) -> None:
        org_id = None if caller.has("operator") else caller.org_id
        who = {"id": request_id, "org_id": org_id, "key_id": caller.key_id}
        what = {"action": action, "method": method, "path": path, "details": details}
        with self._database.write(serial=False) as connection:
            connection.execute(insert(attempts).values(**who, **what))

    def finish(
        self, request_id: str, status: int, org: str | None = None, subject: str | None = None
    ) -> None:
        org_id = select(orgs.c.id).where(orgs.c.name == org).scalar_subquery()
        outcome = {"id": request_id, "status": status, "org_id": org_id, "subject": subject}
        with self._database.write(serial=False) as connection:
            connection.execute(insert(outcomes).values(outcome))

    def newest(
        self,
        org_id: int,
        limit: int,
        *,
        all_of_operators: bool = False,
        key_id: str | None = None,
        action: str | None = None,
        before: str | None = None,
    ) -> list[AuditEntry]:
        query = _entries().limit(limit)
        if key_id is not None:
            query = query.where(attempts.c.key_id == key_id)
        if action is not None:
            query = query.where(attempts.c.action == action)
        if before is not None:
            query = query.where(attempts.c.id < before)
        # Apart, each is a walk down one index.
        own = query.where(attempts.c.org_id == org_id).order_by(attempts.c.id.desc())
        operators = query.where(attempts.c.org_id.is_(None))
        if all_of_operators:
            operators = operators.order_by(attempts.c.id.desc())
        else:
            operators = operators.where(outcomes.c.org_id == org_id).order_by(outcomes.c.id.desc())
        with self._database.read() as connection:
            rows = [row for part in (own, operators) for row in connection.execute(part).mappings()]
        return sorted(map(_entry, rows), key=lambda entry: entry.id, reverse=True)[:limit]


def _entries() -> Select[*tuple[Any, ...]]:
    actor = api_keys.c.name.label("key_name"), api_keys.c.role
    outcome = outcomes.c.status, outcomes.c.subject, orgs.c.name.label("org")
    return (
        select(attempts, *actor, *outcome)
        .join(api_keys, api_keys.c.id == attempts.c.key_id)
        .outerjoin(outcomes, outcomes.c.id == attempts.c.id)
        .outerjoin(orgs, orgs.c.id == outcomes.c.org_id)
    )


def _entry(row: RowMapping) -> AuditEntry:
    return AuditEntry(actor=Actor(**row), **row)
