"""Nights with their planned recipes, the facts that a recipe's state needs, and leases."""

import json

import sqlalchemy as sa
from alembic import op

from harness.runs.store.rows import blame_of

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("origin", sa.String(16)))
    op.add_column("runs", sa.Column("untracked", sa.Text))
    op.add_column("runs", sa.Column("committed", sa.DateTime))
    op.add_column("runs", sa.Column("blame", sa.String(32)))
    op.create_table(
        "nights",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("suite", sa.Text, nullable=False),
        sa.Column("started", sa.DateTime, nullable=False),
        sa.Column("branch", sa.Text),
        sa.Column("commit", sa.String(64)),
        sa.Column("planned", sa.Text, nullable=False),
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.String(32), primary_key=True),
        sa.Column("holder", sa.String(32), nullable=False),
        sa.Column("until", sa.DateTime, nullable=False),
    )
    _fill_columns(op.get_bind())


def _fill_columns(connection: sa.Connection) -> None:
    # Until now, only its notes said that a run was back-filled.
    for origin, note in (
        ("backfilled", '"Back-filled from '),
        ("undated", '"Its date is when its files last changed."'),
    ):
        connection.execute(
            sa.text(
                """UPDATE runs SET origin = :origin WHERE "trigger" = 'nightly' AND night IS NULL
                AND id IN (SELECT id FROM details WHERE record LIKE :pattern)"""
            ),
            {"origin": origin, "pattern": f"%{note}%"},
        )
    red = sa.text("SELECT id, record FROM details JOIN runs USING (id) WHERE status != 'pass'")
    blames = [
        {"id": run_id, "blame": blame_of(json.loads(record))}
        for run_id, record in connection.execute(red)
    ]
    if blames:
        connection.execute(sa.text("UPDATE runs SET blame = :blame WHERE id = :id"), blames)
