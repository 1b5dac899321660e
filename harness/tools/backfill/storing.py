"""Judges past runs by today's recipes, and stores them as nights."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache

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
from harness.runs.store import open_store
from harness.tools.backfill.finding import PastRun, Skipped, digest

# Until a recipe has its pinned baseline, each past run is compared with this many before it.
STAND_IN_NIGHTS = 10
STORED_ALREADY = "it is in the store already"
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
    ids = {run.id for run in stored}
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
        if run_id in ids or any(start < origin.started < end for start, end in spans):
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
        checkout = Checkout(commit, branch or commits.usual_branch)
        record = _record(past, run_id, history, checkout, project)
        if not dry_run:
            store.save(record, history)
        ids.add(run_id)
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
    origin, notes = past.origin, [f"Back-filled from {past.where}, and judged by today's recipe."]
    # Many trainers never close their logger, so the tracker never hears of their end.
    if past.state in ("lost", "running") and _reached_its_end(past.plan, history):
        notes += [f"{history.problems[-1]} It logged its last step all the same."]
        history.problems = history.problems[:-1]
    if not origin.is_dated:
        notes.append("Its date is when its files last changed.")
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
    return trial.outcome().record.model_copy(update={"run_dir": "", "links": links})


def _reference(plan: RunPlan, project: Project, past: PastRun) -> Reference:
    reference = reference_for(plan, project, before=past.origin.started)
    if reference.lack is None or plan.recipe.baseline.nights:
        return reference
    rolling = plan.recipe.model_copy(update={"baseline": BaselineSettings(nights=STAND_IN_NIGHTS)})
    reference = reference_for(replace(plan, recipe=rolling), project, before=past.origin.started)
    note = "There was no pinned baseline, so it was compared with the nights before it."
    return replace(reference, notes=(*reference.notes, note))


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
