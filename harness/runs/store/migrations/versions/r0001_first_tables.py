"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("recipe", sa.String(200), nullable=False),
        sa.Column("started", sa.DateTime, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("seed", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("whole", sa.Boolean, nullable=False),
        sa.Column("overridden", sa.Boolean, nullable=False),
        sa.Column("fingerprint", sa.String(64), nullable=False),
        sa.Column("trigger", sa.String(16), nullable=False),
        sa.Column("hardware", sa.String(60)),
        sa.Column("commit", sa.String(64)),
        sa.Column("branch", sa.Text),
        sa.Column("edits", sa.String(64)),
        sa.Column("seconds", sa.Float, nullable=False),
        sa.Column("gpu_hours", sa.Float, nullable=False),
        sa.Column("distrusted", sa.Text),
    )
    op.create_index("runs_by_recipe", "runs", ["recipe", "started"])
    op.create_index("runs_by_time", "runs", ["started"])
    op.create_table(
        "environments",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("packages", sa.Text, nullable=False),
    )
    op.create_table(
        "details",
        sa.Column("id", sa.String(32), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column(
            "environment", sa.String(64), sa.ForeignKey("environments.digest"), nullable=False
        ),
        sa.Column("record", sa.Text, nullable=False),
        sa.Column("history", sa.LargeBinary, nullable=False),
    )
