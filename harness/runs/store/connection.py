"""Opens the database, brings its tables up to date, and hands out transactions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa

from check_metrics.errors import ConvergeError
from harness.runs.store.schema import REVISION, VERSION_TABLE

CONNECT_SECONDS = 5
LOCK_SECONDS = 60
_WRITER_LOCK = 0x636F6E76  # any number that no other user of the PostgreSQL database takes


class StoreError(ConvergeError):
    """The store cannot be reached, or does not hold what was asked for."""


class Database:
    def __init__(self, location: str | Path) -> None:
        self._location = location
        self._is_current = False

    @cached_property
    def url(self) -> sa.URL:
        if isinstance(self._location, Path):
            return sa.URL.create("sqlite", database=str(self._location))
        try:
            url = sa.make_url(self._location)
        except (sa.exc.ArgumentError, ValueError):
            url = None
        if url is not None and url.drivername in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if (
            url is None
            or url.get_backend_name() not in ("sqlite", "postgresql")
            or not url.database
        ):
            # The location is not repeated: it may hold a password.
            raise StoreError("Give the store as a file's path, or as postgresql://user@host/name.")
        return url

    @property
    def is_absent(self) -> bool:
        """True of a SQLite file that nothing has been saved to yet."""
        return self._is_sqlite and not Path(self.url.database or "").exists()

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sa.Connection]:
        try:
            if not self._is_current:
                self._bring_up_to_date()
            with self._begin(writing) as connection:
                yield connection
        except ImportError:
            raise StoreError(
                "PostgreSQL needs convergence-harness[postgres]. Install it."
            ) from None
        except (sa.exc.SQLAlchemyError, OSError) as error:
            cause = " ".join(str(getattr(error, "orig", None) or error).split())[:300]
            where = self.url.database if self._is_sqlite else self.url.set(query={})
            raise StoreError(f"The store at {where} cannot be used: {cause}") from None

    def shrink(self) -> None:
        """A SQLite file keeps its size until it is rebuilt. PostgreSQL reuses space by itself."""
        if self._is_sqlite:
            # This needs free disk and no other reader. Without it the space is merely reused.
            with suppress(sa.exc.OperationalError), self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")

    @property
    def _is_sqlite(self) -> bool:
        return self.url.get_backend_name() == "sqlite"

    @cached_property
    def _engine(self) -> sa.Engine:
        options: dict[str, object] = {"connect_timeout": CONNECT_SECONDS}
        if self._is_sqlite:
            Path(self.url.database or "").parent.mkdir(parents=True, exist_ok=True)
            # With no isolation level the driver leaves BEGIN to us, so that DDL is atomic too.
            options = {"timeout": LOCK_SECONDS, "isolation_level": None}
        # Runs take hours, and a pooled connection would not last between two of them.
        return sa.create_engine(self.url, connect_args=options, poolclass=sa.NullPool)

    @contextmanager
    def _begin(self, writing: bool) -> Iterator[sa.Connection]:
        """Writers take turns. Each holds the lock for milliseconds, and none can deadlock."""
        with self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
            elif writing:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITER_LOCK)))
            yield connection

    def _bring_up_to_date(self) -> None:
        with self._begin(writing=False) as connection:
            found = _revision(connection)
        if found is not None and found > REVISION:
            raise StoreError(
                f"The store has format version {found}, and this release reads up to {REVISION}. "
                "Upgrade convergence-harness."
            )
        if found != REVISION:
            from alembic import command, config

            settings = config.Config()
            settings.set_main_option("script_location", "harness.runs.store:migrations")
            with self._begin(writing=True) as connection:
                settings.attributes["connection"] = connection
                command.upgrade(settings, "head")
        self._is_current = True


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(
        sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE))
    )
