"""Prices, and what was charged."""

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    Table,
    Text,
)

from luminal_infra.schema.base import created_at, metadata

# Triggers make `prices` and `receipts` append-only.

prices = Table(
    "prices",
    metadata,
    Column("version", Integer, primary_key=True),
    Column("device", Text, nullable=False),
    Column("nanousd_per_second", BigInteger, nullable=False),
    created_at(),
    CheckConstraint("nanousd_per_second >= 0", name="price"),
)

# A receipt names its model in words, not by reference, because it outlives the deployment.
receipts = Table(
    "receipts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False),
    Column("key_id", Text, ForeignKey("api_keys.id"), nullable=False),
    created_at(),
    Column("model", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("device", Text, nullable=False),
    Column("artifact", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("error", Text),
    Column("input_tokens", BigInteger),
    Column("cached_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("queue_ns", BigInteger, nullable=False),
    Column("load_ns", BigInteger, nullable=False),
    Column("execution_ns", BigInteger, nullable=False),
    Column("waived_ns", BigInteger, nullable=False),
    Column("work", BigInteger, nullable=False),
    Column("batches", Integer, nullable=False),
    Column("batch_id", Text),
    Column("batch_size", Integer, nullable=False),
    Column("batch_work", BigInteger, nullable=False),
    Column("batch_execution_ns", BigInteger, nullable=False),
    Column("price_version", Integer, ForeignKey("prices.version"), nullable=False),
    Column("nanousd_per_second", BigInteger, nullable=False),
    Column("charge_nanousd", BigInteger, nullable=False),
    CheckConstraint("charge_nanousd >= 0", name="charge"),
    Index(None, "org_id", "created_at"),
)
