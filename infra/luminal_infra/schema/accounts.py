"""Organisations, their keys and quotas, and what was done with those keys."""

from datetime import datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
)

from luminal_infra.schema.base import UtcTime, created_at, metadata

orgs = Table(
    "orgs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    created_at(),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False, index=True),
    Column("secret_sha256", Text, nullable=False, unique=True),
    Column("name", Text),
    Column("role", Text, nullable=False),
    Column("model", Text),
    Column("rate", Text),
    created_at(),
    Column("revoked_at", UtcTime),
    Column("expires_at", UtcTime),
)

# A browser's cookie, or the link that gets it one.
sessions = Table(
    "sessions",
    metadata,
    Column("secret_sha256", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("key_id", Text, ForeignKey("api_keys.id"), nullable=False),
    Column("expires_at", UtcTime, nullable=False, index=True),
)

# Triggers make the audit log append-only. An attempt is written before its route runs.
audit_attempts = Table(
    "audit_attempts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id")),  # Null for an operator, who acts on any.
    Column("key_id", Text, ForeignKey("api_keys.id"), nullable=False),
    created_at(),
    Column("action", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("path", Text, nullable=False),
    Column("details", JSON, nullable=False),
    Index(None, "org_id", "id"),
)

audit_outcomes = Table(
    "audit_outcomes",
    metadata,
    Column("id", Text, ForeignKey("audit_attempts.id"), primary_key=True),
    Column("status", Integer, nullable=False),
    Column("org_id", Integer, ForeignKey("orgs.id")),  # Whose things changed. Null if refused.
    Column("subject", Text),
    Index(None, "org_id", "id"),
)

# A limit that is null is the platform's default.
quotas = Table(
    "quotas",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("warm_copies", Integer),
    Column("stored_bytes", BigInteger),
    Column("search_seconds", Double),
)


def key_ended(moment: datetime) -> ColumnElement[bool]:
    """Whether a row of `api_keys` is revoked, or has expired by then."""
    key = api_keys.c
    return key.revoked_at.is_not(None) | (key.expires_at.is_not(None) & (key.expires_at <= moment))
