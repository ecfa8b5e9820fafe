"""Prices, receipts and the ledger."""
