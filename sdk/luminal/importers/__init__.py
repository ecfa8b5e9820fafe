"""Graphs from other frameworks. Each importer lowers its operators through the tensor API."""
