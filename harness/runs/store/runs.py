"""Saves runs and finds them again."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from check_metrics import History
from check_metrics.verdict import Status
from harness.runs.masking import masked_record
from harness.runs.record import RunRecord
from harness.runs.store.connection import Database, StoreError
from harness.runs.store.schema import details, environments, notices, runs
from harness.secrets import Secrets

MIN_ID_PREFIX = 6
_IDS_PER_QUERY = 500


@dataclass(frozen=True)
class StoredRun:
    """A line of a listing. The store's `records` and `history` give the rest."""

    id: str
    recipe: str
    started: datetime
    status: Status
    seed: int
    attempt: int
    whole: bool
    overridden: bool
    fingerprint: str
    trigger: str
    hardware: str | None
    commit: str | None
    branch: str | None
    edits: str | None
    seconds: float
    gpu_hours: float
    distrusted: str | None
    night: str | None = None


@dataclass(frozen=True)
class Notice:
    """Says that `channel` has been told of the failure that began with the run `first_red`."""

    first_red: str
    channel: str
    recipe: str
    issue: int | None = None


class Store:
    def __init__(self, location: str | Path) -> None:
        self._database = Database(location)

    @property
    def unmade_file(self) -> Path | None:
        """Where a SQLite store will be, if nothing has been saved to it yet."""
        return Path(self._database.url.database or "") if self._database.is_absent else None

    def save(self, record: RunRecord, history: History) -> None:
        self.save_all([(record, history)])

    def save_all(self, entries: Iterable[tuple[RunRecord, History]]) -> None:
        """All of them or none. Saving a run again updates it, but not whether it is trusted."""
        secrets = Secrets()
        with self._database.transaction(writing=True) as connection:
            for record, history in entries:
                _save(connection, masked_record(record, secrets), history)

    def runs(
        self,
        recipe: str | None = None,
        *,
        limit: int | None = None,
        since: datetime | None = None,
        **equal: object,
    ) -> list[StoredRun]:
        """Newest first. Each keyword in `equal` names a field of StoredRun that must match.

        A list matches any of its values.
        """
        if recipe is not None:
            equal["recipe"] = recipe
        query = sa.select(*(runs.c[field.name] for field in fields(StoredRun)))
        for name, wanted in equal.items():
            column = runs.c[name]
            query = query.where(
                column.in_(wanted) if isinstance(wanted, list) else column == wanted
            )
        if since is not None:
            query = query.where(runs.c.started >= _naive_utc(since))
        rows = self._rows(query.order_by(runs.c.started.desc(), runs.c.id).limit(limit))
        return [
            StoredRun(id_, name, started.replace(tzinfo=UTC), *rest)
            for id_, name, started, *rest in rows
        ]

    def recipes(self) -> list[str]:
        return sorted(row[0] for row in self._rows(sa.select(runs.c.recipe).distinct()))

    def records(self, ids: Iterable[str]) -> list[RunRecord]:
        """In the order asked for."""
        return list(self.each_record(ids))

    def each_record(self, ids: Iterable[str], sketches: bool = True) -> Iterator[RunRecord]:
        """Holds only a few at a time. Sketches are most of a record, and only plots need them."""
        packages: dict[str, dict[str, str]] = {}
        left_out: dict[str, Any] = {"packages": {}} | ({} if sketches else {"sketch": {}})
        secrets = Secrets()  # The first release stored text as it came.
        for batch in _batches(ids):
            query = sa.select(details.c.id, details.c.record, details.c.environment)
            rows = {row.id: row for row in self._rows(query.where(details.c.id.in_(batch)))}
            if absent := set(batch) - rows.keys():
                raise _no_such_run(min(absent))
            if digests := {row.environment for row in rows.values()} - packages.keys():
                known = sa.select(environments).where(environments.c.digest.in_(digests))
                packages |= {row.digest: json.loads(row.packages) for row in self._rows(known)}
            for _, text, digest in map(rows.__getitem__, batch):
                record = RunRecord.model_validate(json.loads(text) | left_out)
                record = record.model_copy(update={"packages": packages[digest]})
                yield masked_record(record, secrets)

    def history(self, run_id: str) -> History:
        for (packed,) in self._rows(sa.select(details.c.history).where(details.c.id == run_id)):
            return History(json.loads(zlib.decompress(packed)))
        raise _no_such_run(run_id)

    def full_id(self, prefix: str) -> str:
        if len(prefix) < MIN_ID_PREFIX:
            raise StoreError(f"Give at least {MIN_ID_PREFIX} characters of the run's id.")
        query = sa.select(runs.c.id).where(runs.c.id.startswith(prefix, autoescape=True))
        match self._rows(query.limit(2)):
            case [row]:
                return str(row.id)
            case []:
                raise _no_such_run(prefix)
        raise StoreError(f"Several runs have ids that start with {prefix}. Give more of it.")

    def set_distrust(self, run_id: str, reason: str | None) -> None:
        """With a reason, keeps the run out of every baseline. With None, lets it back in."""
        with self._database.transaction(writing=True) as connection:
            connection.execute(sa.update(runs).where(runs.c.id == run_id).values(distrusted=reason))

    def delete(self, ids: Iterable[str]) -> None:
        """Removes the runs for good, and gives their space back."""
        with self._database.transaction(writing=True) as connection:
            for batch in _batches(ids):
                for table in (details, runs):
                    connection.execute(sa.delete(table).where(table.c.id.in_(batch)))
            in_use = sa.select(details.c.environment)
            connection.execute(sa.delete(environments).where(environments.c.digest.not_in(in_use)))
        self._database.shrink()

    def notices(self) -> list[Notice]:
        return [Notice(*row) for row in self._rows(sa.select(notices))]

    def update_notices(self, sent: Sequence[Notice], ended: Sequence[Notice]) -> None:
        with self._database.transaction(writing=True) as connection:
            for notice in (*sent, *ended):
                key = {"first_red": notice.first_red, "channel": notice.channel}
                connection.execute(sa.delete(notices).filter_by(**key))
            for notice in sent:
                connection.execute(sa.insert(notices), asdict(notice))

    def _rows(self, query: sa.Executable) -> Sequence[Any]:
        if self._database.is_absent:
            return []
        with self._database.transaction() as connection:
            return connection.execute(query).all()


def _save(connection: sa.Connection, record: RunRecord, history: History) -> None:
    packages = json.dumps(record.packages, sort_keys=True)
    digest = hashlib.sha256(packages.encode()).hexdigest()
    if not connection.scalar(sa.select(sa.exists().where(environments.c.digest == digest))):
        connection.execute(sa.insert(environments), {"digest": digest, "packages": packages})
    listed = record.model_dump(include=set(runs.c.keys()))
    listed |= {"started": _naive_utc(record.started), "overridden": bool(record.overrides)}
    detailed = {
        "id": record.id,
        "environment": digest,
        "record": json.dumps(record.model_dump(mode="json", exclude={"packages"})),
        "history": zlib.compress(json.dumps(history.to_dict()).encode()),
    }
    for table, row in ((runs, listed), (details, detailed)):
        if not connection.execute(sa.update(table).where(table.c.id == record.id), row).rowcount:
            connection.execute(sa.insert(table), row)


def _batches(ids: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(ids)
    return iter(lambda: list(islice(rest, _IDS_PER_QUERY)), [])


def _naive_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)


def _no_such_run(run_id: str) -> StoreError:
    return StoreError(f"The store has no run {run_id!r}. `converge history` lists the ids.")
