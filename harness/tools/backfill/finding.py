"""Finds the past runs in a source, and the recipe that each belongs to."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from check_metrics import History, SourceError, load
from check_metrics.readers.services import is_address, mlflow_files, runs_at
from check_metrics.readers.services.tracked import State, TrackedRun
from harness.runs.folder import VERDICT_FILE
from harness.runs.plan import RunPlan
from harness.tools.backfill.origin import Origin, origin_of, seed_in

NO_RECIPE = "no recipe's name is in its name, group, tags or path"
_NO_RUN = re.compile(r"\.|checkpoint-\d+$")
OURS = "`converge run` made it, so load it with `converge store load`"


@dataclass(frozen=True)
class PastRun:
    key: str  # the same wherever and whenever the run is found again
    where: str
    plan: RunPlan  # of its recipe
    origin: Origin
    read: Callable[[], History]
    state: State = "finished"
    link: tuple[str, str] | None = None


@dataclass(frozen=True)
class Skipped:
    where: str
    reason: str
    is_error: bool = False


class Finder:
    """With `by_name`, a run goes to the recipe that it is named after. Otherwise there is one."""

    def __init__(
        self, plans: Sequence[RunPlan], by_name: bool, match: str | None, since: datetime | None
    ) -> None:
        self._plans = sorted(plans, key=lambda plan: -len(plan.recipe.name))
        self._by_name, self._match = by_name, match
        self._since = since or datetime.min.replace(tzinfo=UTC)

    def find(self, source: str) -> Iterator[PastRun | Skipped]:
        """Raises SourceError if the source as a whole cannot be read."""
        if is_address(source):
            for run in runs_at(source):
                if run.started < self._since:
                    return
                yield from self._tracked(run)
            return
        if not source or not Path(source).exists():
            raise SourceError(
                f"{source!r:.200} does not exist. Give a folder of logs, wandb://ENTITY/PROJECT "
                "or mlflow://EXPERIMENT."
            )
        try:
            for found in self._under(Path(source), Path(source).resolve().parent.parent):
                if isinstance(found, Skipped) or found.origin.started >= self._since:
                    yield found
        except OSError as error:
            raise SourceError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def _tracked(self, run: TrackedRun, *more_names: str) -> Iterator[PastRun | Skipped]:
        names = [run.name, *run.labels, *more_names]
        if not self._matches(names):
            return
        if "converge" in run.settings:
            yield Skipped(run.address, OURS)
        elif (plan := self._plan_for(names)) is None:
            yield Skipped(run.address, NO_RECIPE)
        else:
            yield PastRun(
                key=f"{run.service} {run.id}",
                where=run.address,
                plan=plan,
                origin=Origin(
                    run.started,
                    run.seconds,
                    run.commit,
                    run.branch,
                    seed_in(run.settings),
                    settings=run.settings,
                ),
                read=partial(_history_of, run, plan),
                state=run.state,
                link=(run.address.partition(":")[0], run.url) if run.url else None,
            )

    def _under(self, path: Path, top: Path) -> Iterator[PastRun | Skipped]:
        """A folder is one run if it can be read as one. If not, its entries are tried."""
        names = path.resolve().relative_to(top).parts
        if (path / VERDICT_FILE).is_file():
            yield Skipped(str(path), OURS)
        elif mlflow_files.is_run(path / mlflow_files.META_FILE):
            yield from self._tracked(mlflow_files.run_in(path), *names)
        elif _holds_mlflow_runs(path) or _is_only_a_parent(path):
            yield from self._children(path, top)
        elif (plan := self._plan_for(names)) is None or not self._matches(names):
            inside = list(self._children(path, top))
            yield from inside or [Skipped(str(path), NO_RECIPE)] * (path.is_dir() and plan is None)
        else:
            try:
                history = _load(path, plan)
            except SourceError as error:
                inside = list(self._children(path, top))
                if any(isinstance(found, PastRun) for found in inside):
                    yield from inside
                else:
                    # A loose file that holds no metrics, such as a README, is no fault.
                    yield Skipped(str(path), error.at("recipe"), is_error=path.is_dir())
            else:
                yield _in_files(path, "/".join(names), plan, history)

    def _children(self, path: Path, top: Path) -> Iterator[PastRun | Skipped]:
        for child in _entries(path):
            yield from self._under(child, top)

    def _matches(self, names: Sequence[str]) -> bool:
        return self._match is None or any(fnmatchcase(name, self._match) for name in names)

    def _plan_for(self, names: Sequence[str]) -> RunPlan | None:
        """The longest name wins, so `grpo-8b-fp8-0301` is not taken for a run of `grpo-8b`."""
        if not self._by_name:
            return self._plans[0]
        text = " | ".join(map(_words, names))
        return next((plan for plan in self._plans if _words(plan.recipe.name) in text), None)


def digest(history: History) -> str:
    return hashlib.sha256(json.dumps(history.to_dict(), sort_keys=True).encode()).hexdigest()


def _words(name: str) -> str:
    words = re.findall(r"[^\W_]+(?:\.\d+)*", name.lower())
    return f" {' '.join(words)} "


def _entries(path: Path) -> list[Path]:
    """Links such as `latest-run`, and checkpoints, would give a run twice."""
    entries = sorted(path.iterdir()) if path.is_dir() else []
    return [one for one in entries if not (_NO_RUN.match(one.name) or one.is_symlink())]


def _is_only_a_parent(path: Path) -> bool:
    """The one folder in it may be named for the run's date and commit."""
    return [entry.is_dir() for entry in _entries(path)] == [True]


def _holds_mlflow_runs(path: Path) -> bool:
    metas = (path.glob(f"{'*/' * depth}{mlflow_files.META_FILE}") for depth in (1, 2))
    return any(mlflow_files.is_run(meta) for found in metas for meta in found)


def _history_of(run: TrackedRun, plan: RunPlan) -> History:
    return run.record(plan.recipe.step_key).history()


def _load(path: Path, plan: RunPlan) -> History:
    """A folder that is laid out like the recipe's own runs is read as they are."""
    recipe = plan.recipe
    own = path / plan.metrics_path.relative_to(plan.run_dir.resolve())
    source, format = (own, recipe.metrics_format) if own.exists() else (path, None)
    return load(source, format=format, step_key=recipe.step_key, patterns=recipe.metrics_patterns)


def _in_files(path: Path, name: str, plan: RunPlan, history: History) -> PastRun:
    origin = origin_of(path, name)
    # Nights at a fixed seed may log the very same. Moving or copying a folder changes no key.
    which = origin.started if origin.is_dated else path.resolve().name
    key = origin.tracker_key or f"{which} {digest(history)}"
    # It is read again when its turn comes, so that a year of runs is never in memory at once.
    return PastRun(key, str(path), plan, origin, partial(_load, path, plan))
