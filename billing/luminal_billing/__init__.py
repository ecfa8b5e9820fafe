"""Prices, receipts, the ledger, caps and invoices."""
