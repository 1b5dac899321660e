"""The W&B service, through its official client."""

import math
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import Row, record_rows
from check_metrics.readers.services.tracked import State, TrackedRun, asked_in_turn, using_client
from check_metrics.readers.values import number

ROWS_PER_PAGE = 1000
# The client sends a page's span of steps as GraphQL's Int, which has 32 bits.
MAX_STEPS_PER_PAGE = 2**31 - 1
# The client waits for a page of history without limit.
SECONDS_PER_PAGE = 300.0
_RUN_ID = re.compile(r"[^/:\s]+")
_DEFAULTS = {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
_STATES: dict[str, State] = {
    "finished": "finished",
    "failed": "failed",
    "killed": "failed",
    "crashed": "lost",
    "preempted": "lost",
}

T = TypeVar("T")


def runs_at(path: str) -> Iterator[TrackedRun]:
    """`path` is ENTITY/PROJECT, and may go on with a run's id or name."""
    parts = [unquote(part) for part in path.partition("?")[0].split("/")]
    if len(parts) > 3 and parts[2] == "runs":  # as in the address bar
        parts = [*parts[:2], parts[3]]
    if len(parts) < 2 or not all(parts):
        raise SourceError(f"Write wandb://ENTITY/PROJECT/RUN, not wandb://{path:.200}.")
    runs = map(_tracked, _runs("/".join(parts[:2]), "/".join(parts[2:])))
    return asked_in_turn(runs, partial(_asking, path))


def _runs(project: str, wanted: str) -> Iterator[Any]:
    import wandb
    from wandb.apis.public.runs import RunNotFoundError

    api = wandb.Api()
    newest_first = partial(api.runs, project, order="-created_at", lazy=False)
    if not wanted:
        yield from newest_first()
        return
    if _RUN_ID.fullmatch(wanted):
        try:
            yield api.run(f"{project}/{wanted}")
            return
        except wandb.errors.CommError as error:
            if not isinstance(error.exc, RunNotFoundError):
                raise
    if not (named := list(newest_first({"displayName": wanted}))):
        raise SourceError(
            f"The W&B project {project} has no run with the id or name {wanted!r:.200}. "
            "A run's id is the last part of its URL."
        )
    yield from named


def _asking(path: str) -> AbstractContextManager[None]:
    remedy = "Check the address, WANDB_API_KEY and WANDB_BASE_URL."
    return using_client(_DEFAULTS, f"W&B did not give wandb://{path:.200}", remedy)


def _tracked(run: Any) -> TrackedRun:
    started = datetime.fromisoformat(run.created_at)
    return TrackedRun(
        service="W&B",
        id=run.id,
        address=f"wandb://{'/'.join(run.path)}",
        name=run.name or run.id,
        labels=tuple(filter(None, [run.group, run.job_type, *(run.tags or ())])),
        state=_STATES.get(run.state, "running"),
        started=started if started.tzinfo else started.replace(tzinfo=UTC),
        seconds=number(run.summary_metrics.get("_runtime")) or 0.0,
        commit=run.commit or None,
        branch=None,
        url=run.url,
        settings=run.config,
        log_into=partial(_log_into, run),
    )


def _log_into(run: Any, recorder: Recorder) -> None:
    path = "/".join(run.path)
    with _asking(path):
        record_rows(Path(f"wandb:/{path}"), enumerate(_rows(run, recorder), 1), "row", recorder)


def _rows(run: Any, recorder: Recorder) -> Iterator[Row]:
    """`history()` would sample rows, and `scan_history(keys=...)` drop those that lack a key."""
    expected, last_step = run.history_line_count or 0, run.lastHistoryStep
    # A page is a span of steps. Where steps count tokens, most spans of 1000 would be empty.
    steps_per_row = math.ceil((last_step + 1) / max(expected, 1))
    span = min(ROWS_PER_PAGE * max(steps_per_row, 1), MAX_STEPS_PER_PAGE)
    # The client's cache is keyed by the run's id alone, so it goes stale when a run resumes.
    scan = partial(run.scan_history, page_size=span, use_cache=False)
    # Wrapped, because iterating over the scan itself again would start it again.
    rows, count, reached = (row for row in _in_time(scan)), 0, -1.0
    while page := _in_time(lambda: list(islice(rows, ROWS_PER_PAGE))):
        count, reached = count + len(page), number(page[-1].get("_step")) or 0
        yield from page
    if reached < last_step:
        recorder.problems.append(
            f"W&B says that the run reached its step {last_step}, but gave no row for that step. "
            "It may still be taking the run in, so read it again later."
        )
    elif count < expected:
        recorder.notes.append(f"W&B counts {expected} rows in this run, but gave {count}.")


def _in_time(call: Callable[[], T]) -> T:
    answer: Future[T] = Future()

    def work() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return answer.result(SECONDS_PER_PAGE)
    except TimeoutError:
        raise TimeoutError(f"no history came in {SECONDS_PER_PAGE:g} seconds") from None
