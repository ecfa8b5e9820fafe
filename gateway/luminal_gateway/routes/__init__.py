"""The HTTP routes. Those that block on the database are plain functions, run in threads."""
