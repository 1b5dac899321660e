"""The notices that owners have been sent."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "notices",
        sa.Column("first_red", sa.String(32), primary_key=True),
        sa.Column("channel", sa.String(200), primary_key=True),
        sa.Column("recipe", sa.String(200), nullable=False),
        sa.Column("issue", sa.Integer),
    )
