"""Plans what accepting a change takes for each recipe, and carries that out."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Literal

from check_metrics.baseline import MIN_RUNS
from check_metrics.baseline.blocks import MAX_RUNS
from check_metrics.baseline.file import Move
from check_metrics.baseline.moves import moves_of
from check_metrics.language.nodes import NeedsBaseline
from check_metrics.verdict import Status
from harness.execution.cost import Estimate, estimate
from harness.execution.recovery import recover
from harness.execution.session import Session
from harness.execution.trial import Outcome
from harness.git import NoGit, git_or_none
from harness.recipe.identity import differences, training_of
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.accepted import Acceptance, read_accepted, write_accepted
from harness.runs.baselines.nights import comparable_runs, rolling_runs
from harness.runs.baselines.pinned import (
    NO_HARDWARE,
    BaselineError,
    find_pinned,
    hardware_of,
    main_metrics,
    pin,
)
from harness.runs.baselines.reference import DEFAULT_SEEDS, Baseline, needs_baseline
from harness.runs.plan import RunPlan, plan_run
from harness.runs.record import RunRecord
from harness.runs.store import Store, open_store
from harness.secrets import mask
from harness.tools.accept.reuse import NewCode, reusable_runs
from harness.tools.baseline.health import Health, examine
from harness.tools.baseline.making import Candidate, from_store, run_fresh_seeds

# "pin" writes a new baseline file, and "restart" starts a rolling baseline afresh. "keep" leaves a
# baseline that holds on the new code, and "commit" is for a recipe that has no baseline.
Action = Literal["pin", "restart", "keep", "commit"]


@dataclass
class RecipeChange:
    """One recipe's part in accepting a change. The fields from `moves` on follow its runs."""

    plan: RunPlan
    action: Action
    commit: str | None
    uncommitted: bool = False
    old: Baseline | None = None
    edits: list[str] = field(default_factory=list)  # to what the recipe trains
    runs: list[Candidate] = field(default_factory=list)
    reused: int = 0
    to_launch: int = 0
    each_costs: Estimate | None = None
    red_elsewhere: int = 0
    moves: list[Move] = field(default_factory=list)
    health: Health = field(default_factory=Health)
    broken: Outcome | None = None
    written: list[Path] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return "incomplete" if self.broken else self.health.status


def plan_acceptance(
    templates: Sequence[RecipeTemplate],
    project: Project,
    seeds: int | None = None,
    since: str | None = None,
) -> list[RecipeChange]:
    """Launches nothing. `seeds` is by default as many as each baseline has."""
    recover(project)
    store, code_at = open_store(project), cache(lambda folder: NewCode(folder, since))
    return [_planned(plan_run(one, project), project, store, code_at, seeds) for one in templates]


def accept(changes: Sequence[RecipeChange], session: Session, reason: str) -> None:
    """Tops up the runs, and writes the files of each recipe whose runs are healthy.

    Finished runs go to the store as they end, so after an interruption a new plan finds them.
    """
    if not reason.strip():
        raise BaselineError("Say with --reason why training changed. It is kept for reviewers.")
    short = [change for change in changes if change.to_launch]
    fresh = run_fresh_seeds(session, [(change.plan, change.to_launch) for change in short])
    for change, runs in zip(short, fresh, strict=True):
        change.runs[:0] = runs.candidates
        change.broken = runs.broken
        if not runs.broken:
            _assess(change)
    author = _author(session.project.root)
    for change in changes:
        if change.status == "pass":
            _write(change, session.project, mask(reason.strip()), author)


def _planned(
    plan: RunPlan,
    project: Project,
    store: Store,
    code_at: Callable[[Path], NewCode],
    seeds: int | None,
) -> RecipeChange:
    code, nights = code_at(plan.job.cwd), plan.recipe.baseline.nights
    uncommitted = code.commit is None and code.checkout.commit is not None
    change = RecipeChange(plan, "restart" if nights else "pin", code.commit, uncommitted)
    hardware, accepted = hardware_of(plan, project), read_accepted(plan.template, project)
    pinned = find_pinned(plan, project) if hardware and not nights else None
    if not (pinned or needs_baseline(plan)):
        return replace(change, action="commit")
    if hardware is None:
        raise BaselineError(f"{plan.recipe.name}: {NO_HARDWARE}")
    comparable = comparable_runs(plan, project, store)
    last_runs = next((a.runs for a in accepted[::-1] if a.runs and a.hardware == hardware), [])
    last_accepted = [run for run in comparable if run.id in last_runs]
    old_seeds: list[int | None] = [run.seed for run in last_accepted]
    if pinned:
        old_seeds += pinned.about.revisions[-1].seeds
        change.old = Baseline(pinned.runs, "", pinned.others)
        change.edits = differences(pinned.about.training, training_of(plan.template.outline))
    found = reusable_runs(comparable, code, old_seeds, store)
    judged = [record for record in found.records if record.trigger != "baseline"]
    was_accepted = code.checkout.commit and any(map(code.is_in, last_accepted)) and not found.runs
    still_holds = bool(judged) and _baseline_held(judged[0], plan)
    if (pinned or nights) and not change.edits and (was_accepted or still_holds):
        return replace(change, action="keep")

    reused = {run.id for run in found.runs}
    if nights:
        earlier = [r for r in rolling_runs(plan, project, store, nights) if r.id not in reused]
        change.old = Baseline([store.history(run.id) for run in earlier], "")
    had = min(nights, DEFAULT_SEEDS) if nights else len(pinned.runs) if pinned else DEFAULT_SEEDS
    wanted = max(seeds or had, MIN_RUNS)
    change.runs = from_store(found.runs[: max(wanted, MAX_RUNS)], store)
    change.reused, change.red_elsewhere = len(change.runs), found.red_elsewhere
    _assess(change)
    # Runs that already rule the baseline out are not worth topping up.
    if not change.health.faults:
        change.to_launch = max(wanted - change.reused, 0)
        change.each_costs = estimate(replace(plan, controls={}), project)
    return change


def _baseline_held(record: RunRecord, plan: RunPlan) -> bool:
    statuses = {result.check: result.status for result in record.checks}
    return all(
        statuses.get(entry.check) == "pass"
        for entry, node in zip(plan.recipe.checks, plan.checks, strict=True)
        if isinstance(node, NeedsBaseline)
    )


def _assess(change: RecipeChange) -> None:
    plan, old, histories = change.plan, change.old, [run.history for run in change.runs]
    if len(histories) >= MIN_RUNS:
        change.health = examine(plan, {run.label: run.history for run in change.runs})
    if histories and old and len(old.runs) >= MIN_RUNS:
        baseline, wanted = (old.runs, old.others), main_metrics(plan, histories)
        change.moves = moves_of(histories, baseline, plan.checks, plan.schedule, wanted)


def _write(change: RecipeChange, project: Project, reason: str, author: str | None) -> None:
    plan, runs = change.plan, change.runs
    if change.action == "pin":
        histories, seeds = [run.history for run in runs], [run.seed for run in runs]
        change.written.append(pin(plan, project, histories, seeds, runs[0].commit, reason).path)
    accepted = read_accepted(plan.template, project)
    latest = next((one.commit for one in reversed(accepted) if one.commit), None)
    if runs or change.commit not in (None, latest):
        acceptance = Acceptance(
            commit=change.commit,
            reason=reason,
            date=datetime.now(UTC),
            author=author,
            hardware=hardware_of(plan, project),
            runs=[run.id for run in runs if run.id],
        )
        change.written.append(write_accepted(plan.template, project, [*accepted, acceptance]))


def _author(folder: Path) -> str | None:
    try:
        return os.environ.get("GITHUB_ACTOR") or git_or_none(folder, "config", "user.name")
    except NoGit:
        return None
