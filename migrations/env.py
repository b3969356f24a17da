"""Alembic's entry point. pixagent runs it on a connection that already holds the schema lock."""

from alembic import context

from pixagent.store.partial_indexes import metadata
from pixagent.store.schema import VERSION_TABLE, is_declared

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    include_name=is_declared,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
