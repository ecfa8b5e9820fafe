"""Spending caps, and what is reserved under them."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, Table, Text

from luminal_infra.schema.base import UtcTime, metadata

# The operator's cap and an admin's stand side by side, and both hold.
caps = Table(
    "caps",
    metadata,
    Column("org_id", Integer, ForeignKey("orgs.id"), primary_key=True),
    Column("key_id", Text, primary_key=True),  # Empty for the whole organisation.
    Column("period", Text, primary_key=True),
    Column("set_by", Text, primary_key=True),
    Column("limit_nanousd", BigInteger, nullable=False),
)

# What one gateway may charge one key for the requests of one day. Both amounts count from the
# lease's start, so it holds their difference.
leases = Table(
    "leases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Integer, ForeignKey("orgs.id"), nullable=False, index=True),
    Column("key_id", Text, ForeignKey("api_keys.id"), nullable=False),
    Column("day", UtcTime, nullable=False),
    Column("granted_nanousd", BigInteger, nullable=False),
    Column("charged_nanousd", BigInteger, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
)
