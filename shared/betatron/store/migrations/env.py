"""Alembic's entry point. `betatron.store.database.migrate` supplies the connection."""

from alembic import context

from betatron.store.tables import Base

context.configure(
    context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
