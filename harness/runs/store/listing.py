"""The stored runs that `converge history` and `api.history` list."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any, get_args

from check_metrics.errors import did_you_mean
from check_metrics.verdict import Status
from harness.recipe.project import Project
from harness.runs.record import Trigger
from harness.runs.store import Store, StoredRun, StoreError, open_store

HISTORY_COLUMNS = tuple(field.name for field in fields(StoredRun))


def history_rows(
    project: Project,
    recipe: str | None = None,
    *,
    status: str | Sequence[str] | None = None,
    trigger: str | None = None,
    branch: str | None = None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """One row for each run, newest first, with the keys of HISTORY_COLUMNS."""
    runs = matching_runs(
        open_store(project), recipe, status=status, trigger=trigger, branch=branch, limit=limit
    )
    return [dict(vars(run)) for run in runs]


def matching_runs(
    store: Store,
    recipe: str | None,
    *,
    status: str | Sequence[str] | None,
    trigger: str | None,
    branch: str | None,
    limit: int | None,
) -> list[StoredRun]:
    filters: dict[str, object] = {"branch": branch} if branch else {}
    for field, given, known in (("status", status, Status), ("trigger", trigger, Trigger)):
        if given:
            filters[field] = _chosen(field, given, get_args(known))
    return store.runs(recipe, limit=limit, since=None, **filters)


def summaries(store: Store, runs: Sequence[StoredRun], metrics: bool) -> Iterator[dict[str, Any]]:
    """What `--json` prints of each run. They are read as they are asked for."""
    records = store.each_record((run.id for run in runs), sketches=False)
    for run, record in zip(runs, records, strict=True):
        summary = record.summary() | {"distrusted": run.distrusted}
        if metrics:
            summary |= {"packages": record.packages, "metrics": store.history(run.id).to_dict()}
        yield summary


def _chosen(field: str, given: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """A misspelt `--status fial` must not read as "nothing failed"."""
    text = given if isinstance(given, str) else ",".join(given)
    chosen = [word.strip().lower() for word in text.split(",")]
    for word in chosen:
        if word not in known:
            raise StoreError(
                f"There is no {field} {word!r:.60}.{did_you_mean(word, known)} "
                f"Choose from {', '.join(known)}."
            )
    return chosen
