"""The tables as they are today. A change here needs a migration, and a new REVISION."""

import sqlalchemy as sa

REVISION = "0003"
# Not Alembic's default name, which another application in the same database may be using.
VERSION_TABLE = "converge_version"

metadata = sa.MetaData()

# What listings filter on and show. It stays narrow, so that they stay quick.
runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("recipe", sa.String(200), nullable=False),
    sa.Column("started", sa.DateTime, nullable=False),  # UTC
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
    sa.Column("distrusted", sa.Text),  # the reason; null while the run is trusted
    sa.Column("night", sa.String(64)),
    sa.Column("origin", sa.String(16)),  # null unless the run was back-filled
    sa.Column("untracked", sa.Text),
    sa.Column("committed", sa.DateTime),  # UTC
    sa.Column("blame", sa.String(32)),
    sa.Index("runs_by_recipe", "recipe", "started"),
    sa.Index("runs_by_time", "started"),
)

# Most runs share their package versions with many others.
environments = sa.Table(
    "environments",
    metadata,
    sa.Column("digest", sa.String(64), primary_key=True),
    sa.Column("packages", sa.Text, nullable=False),
)

details = sa.Table(
    "details",
    metadata,
    sa.Column("id", sa.String(32), sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("environment", sa.String(64), sa.ForeignKey("environments.digest"), nullable=False),
    sa.Column("record", sa.Text, nullable=False),  # verdict.json, less its packages
    sa.Column("history", sa.LargeBinary, nullable=False),  # metrics.json, compressed by zlib
)

nights = sa.Table(
    "nights",
    metadata,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("suite", sa.Text, nullable=False),
    sa.Column("started", sa.DateTime, nullable=False),  # UTC
    sa.Column("branch", sa.Text),
    sa.Column("commit", sa.String(64)),
    sa.Column("planned", sa.Text, nullable=False),  # JSON: each recipe's hardware class
)

# Work that only one call may do at a time. A lease expires, in case its holder was killed.
leases = sa.Table(
    "leases",
    metadata,
    sa.Column("name", sa.String(32), primary_key=True),
    sa.Column("holder", sa.String(32), nullable=False),
    sa.Column("until", sa.DateTime, nullable=False),  # UTC
)

# Who has been told of a failure that is still open. A row goes once its recipe is green.
notices = sa.Table(
    "notices",
    metadata,
    sa.Column("first_red", sa.String(32), primary_key=True),  # the run that began the failure
    sa.Column("channel", sa.String(200), primary_key=True),
    sa.Column("recipe", sa.String(200), nullable=False),
    sa.Column("issue", sa.Integer),  # its number, on GitHub
)
