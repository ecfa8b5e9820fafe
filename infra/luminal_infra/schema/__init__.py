"""Every table. A change here needs a migration, and a test compares the two."""

from luminal_infra.schema import accounts, caps, files, ledger, serving
from luminal_infra.schema.base import metadata, now

__all__ = ["accounts", "caps", "files", "ledger", "metadata", "now", "serving"]
