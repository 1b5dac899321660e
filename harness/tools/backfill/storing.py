"""Judges past runs by today's recipes, and stores them as nights."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from check_metrics import History, SourceError
from check_metrics.readers.own_steps import by_training_step
from harness.execution.attempt import Attempt
from harness.execution.trial import Trial
from harness.git import git_or_none
from harness.recipe.model import BaselineSettings
from harness.recipe.project import Project
from harness.runs.baselines.pinned import hardware_of
from harness.runs.baselines.reference import Reference, reference_for
from harness.runs.plan import RunPlan, plan_run
from harness.runs.provenance import Checkout
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun, open_store
from harness.tools.backfill.finding import PastRun, Skipped, digest
from harness.tools.backfill.origin import differing_params

# Until a recipe has its pinned baseline, each past run is compared with this many before it.
STAND_IN_NIGHTS = 10
STORED_ALREADY = "it is in the store already"
_SOURCE_NOTE = "Back-filled from {}, and judged by today's recipe."
_USUAL_BRANCHES = ("main", "master", "HEAD")


@dataclass(frozen=True)
class Added:
    where: str
    record: RunRecord


def backfill(
    found: Iterable[PastRun], project: Project, branch: str | None, dry_run: bool
) -> Iterator[Added | Skipped]:
    """Oldest first, each in its own transaction, so that a second call goes on from the first."""
    store, commits = open_store(project), _Commits(project, branch)
    stored = store.runs()
    by_id, earlier_calls = {run.id: run for run in stored}, _EarlierCalls(store, stored)
    added: set[str] = set()
    # The runs that the harness launched itself may have logged to the same tracker.
    launches: dict[tuple[str, int | None], list[tuple[datetime, datetime]]] = {}
    for run in stored:
        ended = run.started + timedelta(seconds=run.seconds)
        launches.setdefault((run.recipe, run.seed), []).append((run.started, ended))
    for past in sorted(found, key=lambda past: (past.origin.started, past.key)):
        name, origin = past.plan.recipe.name, past.origin
        run_id = hashlib.sha256(f"{name}\n{past.key}".encode()).hexdigest()[:32]
        spans = launches.get((name, origin.seed), [])
        commit = commits.of(past)
        known = by_id.get(run_id)
        is_launch = not known and any(start < origin.started < end for start, end in spans)
        if run_id in added or (known and known.whole) or is_launch:
            yield Skipped(past.where, STORED_ALREADY)
            continue
        if commits.is_elsewhere(origin.branch, commit):
            yield Skipped(past.where, "it is from another branch; see --branch")
            continue
        try:
            history = by_training_step(past.read(), past.plan.schedule)
        except SourceError as error:
            yield Skipped(past.where, error.at("recipe"), is_error=True)
            continue
        if reason := _reason_to_skip(past, history):
            yield Skipped(past.where, reason)
            continue
        if known := known or earlier_calls.beginning_of(past, history):
            run_id = known.id
            if digest(store.history(run_id)) == digest(history) or run_id in added:
                yield Skipped(past.where, STORED_ALREADY)
                continue
        checkout = Checkout(commit, branch or commits.usual_branch)
        record = _record(past, run_id, history, checkout, project)
        if not dry_run:
            store.save(record, history)
        added.add(run_id)
        yield Added(past.where, record)


def _reason_to_skip(past: PastRun, history: History) -> str | None:
    checked = past.plan.checked_metrics
    if not history or (checked and not any(metric in history for metric in checked)):
        return "it logged none of the metrics that the recipe checks"
    if past.state == "running" and not _reached_its_end(past.plan, history):
        return "it has not ended"
    return None


def _reached_its_end(plan: RunPlan, history: History) -> bool:
    return plan.recipe.max_steps is not None and not plan.schedule.shortfall(history)


def _record(
    past: PastRun, run_id: str, history: History, checkout: Checkout, project: Project
) -> RunRecord:
    origin, notes = past.origin, [_SOURCE_NOTE.format(past.where)]
    # Many trainers never close their logger, so the tracker never hears of their end.
    if past.state in ("lost", "running") and _reached_its_end(past.plan, history):
        notes += [f"{history.problems[-1]} It logged its last step all the same."]
        history.problems = history.problems[:-1]
    if not origin.is_dated:
        notes.append("Its date is when its files last changed.")
    if overrides := differing_params(origin.settings, past.plan.template.outline.params):
        notes.append(f"It ran with {', '.join(overrides)}, so it enters no baseline.")
    if (seed := origin.seed) is None:
        # Baselines count one run for each seed, so equal curves get the same stand-in.
        seed = int(digest(history)[:7], 16)
        notes.append("Its seed is unknown. The one shown is a stand-in.")
    plan = replace(plan_run(past.plan.template, project, seed), id=run_id)
    attempt = Attempt(
        history, history.problems, plan=plan, started=origin.started, seconds=origin.seconds
    )
    reference = _reference(plan, project, past)
    hardware = hardware_of(plan, project)
    trial = Trial(plan, reference, "nightly", hardware, checkout, attempts=[attempt], notes=notes)
    links = dict([past.link] if past.link else [])
    # A date in the future is as little use as none.
    kind = "backfilled" if origin.is_dated and origin.started <= datetime.now(UTC) else "undated"
    changes = {"run_dir": "", "links": links, "origin": kind, "overrides": overrides}
    return trial.outcome().record.model_copy(update=changes)


def _reference(plan: RunPlan, project: Project, past: PastRun) -> Reference:
    reference = reference_for(plan, project, before=past.origin.started)
    if reference.lack is None or plan.recipe.baseline.nights:
        return reference
    rolling = plan.recipe.model_copy(update={"baseline": BaselineSettings(nights=STAND_IN_NIGHTS)})
    reference = reference_for(replace(plan, recipe=rolling), project, before=past.origin.started)
    note = "There was no pinned baseline, so it was compared with the nights before it."
    return replace(reference, notes=(*reference.notes, note))


class _EarlierCalls:
    """Finds a run that was back-filled while its log was still growing."""

    def __init__(self, store: Store, stored: Iterable[StoredRun]) -> None:
        self._store = store
        self._by_start: dict[tuple[str, datetime], list[StoredRun]] = {}
        self._by_name: dict[tuple[str, str], list[StoredRun]] = {}
        backfilled = [run for run in stored if run.origin]
        for run in backfilled:
            self._by_start.setdefault((run.recipe, run.started), []).append(run)
        # An undated log's date moves as it grows, so it is known by its name.
        undated = {run.id: run for run in backfilled if run.origin == "undated"}
        start, end = _SOURCE_NOTE.split("{}")
        for record in store.each_record(undated, sketches=False):
            for note in (note for note in record.notes if note.startswith(start)):
                name = Path(note.removeprefix(start).removesuffix(end)).name
                self._by_name.setdefault((record.recipe, name), []).append(undated[record.id])

    def beginning_of(self, past: PastRun, history: History) -> StoredRun | None:
        recipe, origin = past.plan.recipe.name, past.origin
        if origin.is_dated:
            runs = self._by_start.get((recipe, origin.started), [])
        else:
            runs = self._by_name.get((recipe, Path(past.where).name), [])
        return next((run for run in runs if _begins(history, self._store.history(run.id))), None)


def _begins(history: History, beginning: History) -> bool:
    # As JSON has them, since NaN differs from itself.
    whole = history.to_dict()
    return all(
        isinstance(later := whole.get(metric), dict) and series.items() <= later.items()
        for metric, series in beginning.to_dict().items()
        if isinstance(series, dict)
    )


class _Commits:
    """What the project's repository knows of past runs' commits. It may know none of them."""

    def __init__(self, project: Project, branch: str | None) -> None:
        self._git = cache(lambda *words: git_or_none(project.root, *words))
        self._branches = (branch,) if branch else _USUAL_BRANCHES
        self.usual_branch = next(filter(self._tip, _USUAL_BRANCHES[:2]), None)
        self._followed = self._tip(branch or self.usual_branch or "")

    def of(self, past: PastRun) -> str | None:
        stated = past.origin.commit
        known = map(self._full, [stated] if stated else past.origin.named_commits)
        return next(filter(None, known), stated and stated[:64])

    def is_elsewhere(self, branch: str | None, commit: str | None) -> bool:
        """An experiment on a side branch must not become part of the baseline."""
        full = commit and self._full(commit)
        if full and self._followed and self._git("rev-parse", "--is-shallow-repository") == "false":
            return self._git("merge-base", "--is-ancestor", full, self._followed) is None
        return branch is not None and branch not in self._branches

    def _tip(self, branch: str) -> str | None:
        return self._full(f"refs/remotes/origin/{branch}") or self._full(f"refs/heads/{branch}")

    def _full(self, name: str) -> str | None:
        return self._git(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"
        )
