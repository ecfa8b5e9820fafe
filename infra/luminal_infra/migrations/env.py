"""Alembic's entry point. `Database.migrate` passes the connection."""

from alembic import context

from luminal_infra.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
with context.begin_transaction():
    context.run_migrations()
