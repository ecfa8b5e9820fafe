"""Prices, what was charged, and invoices."""

from sqlalchemy import (
    JSON,
    BigInteger,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
)

from luminal_infra.schema.base import UtcTime, created_at, metadata

# Triggers make all of these but `summaries` append-only, and keep new receipts and adjustments off
# an invoice that is final. An invoice is named by its month, such as 2030-03.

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
    Column("waived_nanousd", BigInteger, nullable=False),
    Column("invoice", Text, nullable=False),
    CheckConstraint("charge_nanousd >= 0", name="charge"),
    Index(None, "org_id", "created_at"),
)

# Each receipt is counted in three rows: of its hour, its day and its month.
summaries = Table(
    "summaries",
    metadata,
    Column("org_id", Integer, primary_key=True),
    Column("span", Text, primary_key=True),
    Column("start", UtcTime, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("key_id", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("device", Text, primary_key=True),
    Column("price_version", Integer, primary_key=True),
    Column("invoice", Text, primary_key=True),
    Column("requests", BigInteger, nullable=False),
    Column("failed_requests", BigInteger, nullable=False),
    Column("cold_starts", BigInteger, nullable=False),
    Column("nanobatches", BigInteger, nullable=False),
    Column("queue_ns", BigInteger, nullable=False),
    Column("execution_ns", BigInteger, nullable=False),
    Column("charge_nanousd", BigInteger, nullable=False),
    Column("waived_nanousd", BigInteger, nullable=False),
    Column("latencies", LargeBinary, nullable=False),
    sqlite_with_rowid=False,  # So the rows of a period lie together.
)

adjustments = Table(
    "adjustments",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False),
    Column("id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("amount_nanousd", BigInteger, nullable=False),
    Column("request_id", Text, ForeignKey("receipts.id")),
    Column("charge_nanousd", BigInteger),
    Column("reason", Text, nullable=False),
    Column("invoice", Text, nullable=False),
    created_at(),
    UniqueConstraint("org_id", "id"),
)

# Only the final ones. A draft is worked out from the summaries when it is read.
invoices = Table(
    "invoices",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("month", Text, primary_key=True),
    Column("finalized_at", UtcTime, nullable=False),
    Column("usage_nanousd", BigInteger, nullable=False),
    Column("adjustments_nanousd", BigInteger, nullable=False),
    Column("brought_forward_nanousd", BigInteger, nullable=False),
    Column("total_nanousd", BigInteger, nullable=False),
    Column("due_cents", BigInteger, nullable=False),
    Column("lines", JSON, nullable=False),
)
