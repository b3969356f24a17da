"""Alembic's entry point. pixagent runs it on a connection that already holds the schema lock."""

from alembic import context

from pixagent.store.schema import VERSION_TABLE, metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
