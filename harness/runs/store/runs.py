"""Saves runs and finds them again."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from check_metrics import History
from harness.runs.masking import masked_record
from harness.runs.record import RunRecord
from harness.runs.store.connection import Database, StoreError
from harness.runs.store.rows import Night, Notice, StoredRun, blame_of
from harness.runs.store.schema import details, environments, leases, nights, notices, runs
from harness.secrets import Secrets

MIN_ID_PREFIX = 6
_IDS_PER_QUERY = 500


class Store:
    def __init__(self, location: str | Path) -> None:
        self._database = Database(location)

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
            StoredRun(id_, name, _in_utc(started), *rest, committed and _in_utc(committed))  # type: ignore[call-arg]
            for id_, name, started, *rest, committed in rows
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

    def save_night(self, night: Night) -> None:
        """A night that is stored already stays as it is."""
        row = asdict(night)
        row |= {"started": _naive_utc(night.started), "planned": json.dumps(night.planned)}
        with self._database.transaction(writing=True) as connection:
            if not connection.scalar(sa.select(sa.exists().where(nights.c.id == night.id))):
                connection.execute(sa.insert(nights), row)

    def nights(self) -> list[Night]:
        """Oldest first."""
        rows = self._rows(sa.select(nights).order_by(nights.c.started, nights.c.id))
        return [
            Night(id_, suite, _in_utc(started), branch, commit, json.loads(planned))
            for id_, suite, started, branch, commit, planned in rows
        ]

    def delete_nights(self, ids: Iterable[str]) -> None:
        with self._database.transaction(writing=True) as connection:
            for batch in _batches(ids):
                connection.execute(sa.delete(nights).where(nights.c.id.in_(batch)))

    def take_lease(self, name: str, holder: str, length: timedelta) -> bool:
        """False if another holder has it."""
        now = _naive_utc(datetime.now(UTC))
        with self._database.transaction(writing=True) as connection:
            held = connection.execute(sa.select(leases).filter_by(name=name)).first()
            if held and held.holder != holder and held.until > now:
                return False
            connection.execute(sa.delete(leases).filter_by(name=name))
            connection.execute(
                sa.insert(leases), {"name": name, "holder": holder, "until": now + length}
            )
        return True

    def end_lease(self, name: str, holder: str) -> None:
        with self._database.transaction(writing=True) as connection:
            connection.execute(sa.delete(leases).filter_by(name=name, holder=holder))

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
    document = record.model_dump(mode="json", exclude={"packages"})
    base_overrides = record.comparison.base.overrides if record.comparison is not None else []
    listed = record.model_dump(include=set(runs.c.keys())) | {
        "started": _naive_utc(record.started),
        "committed": record.committed and _naive_utc(record.committed),
        "overridden": bool(record.overrides or base_overrides),
        "untracked": "\n".join(record.untracked) or None,
        "blame": blame_of(document),
    }
    detailed = {
        "id": record.id,
        "environment": digest,
        "record": json.dumps(document),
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


def _in_utc(stored: datetime) -> datetime:
    return stored.replace(tzinfo=UTC)


def _no_such_run(run_id: str) -> StoreError:
    return StoreError(f"The store has no run {run_id!r}. `converge history` lists the ids.")
