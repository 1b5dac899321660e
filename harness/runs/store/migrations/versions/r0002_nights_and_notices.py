"""The night that planned each run, and the notices that owners have been sent."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("night", sa.String(64)))
    # `nightly collect` has always ended a run's id with its plan's.
    op.execute(
        """
        UPDATE runs SET night = substr(id, 21) WHERE "trigger" = 'nightly' AND substr(id, 21) IN (
            SELECT substr(id, 21) FROM runs GROUP BY substr(id, 21) HAVING count(*) > 1
        )
        """
    )
    op.create_table(
        "notices",
        sa.Column("first_red", sa.String(32), primary_key=True),
        sa.Column("channel", sa.String(200), primary_key=True),
        sa.Column("recipe", sa.String(200), nullable=False),
        sa.Column("issue", sa.Integer),
    )
