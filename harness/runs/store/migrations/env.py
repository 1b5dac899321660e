"""Alembic runs this on the connection that the store hands it, inside the store's transaction."""

from alembic import context

from harness.runs.store.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
