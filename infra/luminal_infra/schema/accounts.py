"""Organisations, their keys and their quotas."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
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
