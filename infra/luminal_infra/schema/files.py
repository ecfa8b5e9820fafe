"""What each organisation has in the object store."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    Table,
    Text,
)

from luminal_infra.schema.base import UtcTime, created_at, metadata, now

graphs = Table(
    "graphs",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("name", Text),
    Column("task", Text, nullable=False),
    Column("signature", JSON, nullable=False),
    Column("not_batched_because", Text),
    Column("used_at", UtcTime, nullable=False, default=now),
    created_at(),
)

# Part of a graph's file, named by its SHA-256. An upload announces it before it is stored.
pieces = Table(
    "pieces",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("id", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("stored_at", UtcTime),
    Column("wanted_until", UtcTime, nullable=False),
)

graph_pieces = Table(
    "graph_pieces",
    metadata,
    Column("org_id", Integer, primary_key=True),
    Column("graph_id", Text, primary_key=True),
    Column("piece_id", Text, primary_key=True),
    ForeignKeyConstraint(
        ["org_id", "graph_id"], ["graphs.org_id", "graphs.id"], ondelete="CASCADE"
    ),
    ForeignKeyConstraint(["org_id", "piece_id"], ["pieces.org_id", "pieces.id"]),
    Index(None, "org_id", "piece_id"),
)

holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False),
    Column("sweep", Boolean, nullable=False),
    Column("until", UtcTime, nullable=False),
)
