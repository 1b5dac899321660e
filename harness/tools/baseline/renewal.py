"""Gives recipes a new baseline: for `accept`, `baseline record`, `baseline pin` and `backfill`.

The commands differ only in the runs that they start from. `renew` launches those that are lacking,
examines them all, and writes the files.
"""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Literal

from check_metrics.baseline import MIN_RUNS
from check_metrics.baseline.blocks import MAX_RUNS
from check_metrics.baseline.file import Move
from check_metrics.baseline.moves import moves_of
from check_metrics.verdict import Status
from harness.execution.cost import Estimate, estimate
from harness.execution.recovery import recover
from harness.execution.session import Session
from harness.execution.trial import Outcome
from harness.git import NoGit, git_or_none
from harness.recipe.identity import differences, training_of
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.accepted import Acceptance, read_accepted, write_accepted
from harness.runs.baselines.nights import rolling_runs
from harness.runs.baselines.pinned import (
    NO_HARDWARE,
    BaselineError,
    Pinned,
    find_pinned,
    hardware_of,
    main_metrics,
    pin,
    require_reason,
)
from harness.runs.baselines.reference import DEFAULT_SEEDS, Baseline, needs_baseline
from harness.runs.plan import RunPlan, plan_run
from harness.runs.store import open_store
from harness.secrets import mask
from harness.tools.baseline.candidates import Candidate, from_store
from harness.tools.baseline.health import Health, examine
from harness.tools.baseline.reuse import PresentCode, broken_check, reusable_runs

# "pin" writes a new baseline file, and "restart" also starts a rolling baseline afresh. "keep"
# leaves a baseline that holds on the new code, and "commit" is for a recipe that has no baseline.
Action = Literal["pin", "restart", "keep", "commit"]


@dataclass
class Renewal:
    """One recipe's new baseline. `renew` fills in the fields from `moves` on."""

    plan: RunPlan
    action: Action = "pin"
    runs: list[Candidate] = field(default_factory=list)
    to_launch: int = 0
    accepts: PresentCode | None = None  # the code to record as accepted
    old: Baseline | None = None
    edits: list[str] = field(default_factory=list)  # to what the recipe trains
    reused: int = 0
    each_costs: Estimate | None = None
    red_elsewhere: int = 0
    moves: list[Move] = field(default_factory=list)
    health: Health = field(default_factory=Health)
    # A seed that did not finish. Leaving it out would hide how the recipe ends.
    broken: Outcome | None = None
    pinned: Pinned | None = None
    written: list[Path] = field(default_factory=list)

    @property
    def commit(self) -> str | None:
        return self.accepts.commit if self.accepts else None

    @property
    def status(self) -> Status:
        return "incomplete" if self.broken else self.health.status

    @property
    def problems(self) -> list[str]:
        return self.broken.record.problems if self.broken else self.health.faults


def renew(
    renewals: Sequence[Renewal],
    project: Project,
    reason: str | None,
    session: Session | None = None,
) -> None:
    """A recipe whose runs are not fit is left as it was, and does not hold up the others."""
    if session:
        _launch(renewals, session)
    for renewal in renewals:
        if renewal.status == "pass":
            _assess(renewal)
        if renewal.status == "pass":
            _write(renewal, project, reason and mask(reason.strip()))


def plan_pinning(template: RecipeTemplate, project: Project, reason: str | None) -> Renewal:
    """Raises BaselineError for whatever would make the runs go to waste."""
    plan = plan_run(template, project)
    if plan.recipe.baseline.nights:
        raise BaselineError(
            f"{plan.recipe.name} gates on its last {plan.recipe.baseline.nights} nights, so a "
            "pinned baseline would go unused. Remove baseline.nights from the recipe first, or "
            "start its nights afresh with `converge accept`."
        )
    require_reason(plan, project, reason)
    return Renewal(plan)


def plan_recording(
    project: Project, selectors: Sequence[str], suite: str | None, seeds: int, reason: str | None
) -> list[Renewal]:
    """A glob or a suite passes over recipes that would not use a pinned baseline."""
    if not selectors and suite is None:
        raise BaselineError("Name the recipes to record, or give a glob or --suite.")
    selected = project.catalog.select(selectors, suite)
    templates = [
        template
        for template in selected
        if len(selected) == 1
        or template.name in selectors
        or (needs_baseline(plan_run(template, project)) and not template.outline.baseline.nights)
    ]
    if not templates:
        raise BaselineError("None of these recipes has a check against a pinned baseline.")
    return [replace(plan_pinning(one, project, reason), to_launch=seeds) for one in templates]


def plan_acceptance(
    templates: Sequence[RecipeTemplate], project: Project, seeds: int | None, since: str | None
) -> list[Renewal]:
    """Launches nothing. `seeds` is by default as many as each baseline has."""
    recover(project)
    code_at = cache(lambda folder: PresentCode(folder, project, since))
    plans = (plan_run(template, project) for template in templates)
    renewals = [_acceptance(plan, project, code_at(plan.job.cwd), seeds) for plan in plans]
    for renewal in renewals:
        _mind_the_last_verdict(renewal, project, code_at(renewal.plan.job.cwd))
    return renewals


def _mind_the_last_verdict(renewal: Renewal, project: Project, code: PresentCode) -> None:
    """Broken code must not become the commit that every later night is compared with."""
    if renewal.health.faults or not (check := broken_check(renewal.plan, project, code)):
        return
    found = f"The last run of this code fails {check}."
    if renewal.action in ("keep", "commit"):
        renewal.health.add_fault("fail", f"{found} Mend the training, or the check, first.")
    elif renewal.to_launch:
        renewal.health.warnings.append(f"{found} It is not accepted if most of its runs do.")


def _acceptance(plan: RunPlan, project: Project, code: PresentCode, seeds: int | None) -> Renewal:
    store, nights, hardware = (
        open_store(project),
        plan.recipe.baseline.nights,
        hardware_of(plan, project),
    )
    pinned = find_pinned(plan, project) if hardware and not nights else None
    if not (pinned or needs_baseline(plan)):
        return Renewal(plan, "commit", accepts=code)
    if hardware is None:
        raise BaselineError(f"{plan.recipe.name}: {NO_HARDWARE}")
    found = reusable_runs(plan, project, code, pinned)
    edits = differences(pinned.about.training, training_of(plan.template.outline)) if pinned else []
    if (pinned or nights) and found.baseline_holds and not edits:
        return Renewal(plan, "keep", accepts=code)

    renewal = Renewal(plan, "restart" if nights else "pin", accepts=code, edits=edits)
    if pinned:
        renewal.old = Baseline(pinned.runs, "", pinned.summary)
    elif nights:
        earlier = (
            run for run in rolling_runs(plan, project, store, nights) if run not in found.runs
        )
        renewal.old = Baseline([store.history(run.id) for run in earlier], "")
    had = len(pinned.runs) if pinned else min(nights or DEFAULT_SEEDS, DEFAULT_SEEDS)
    wanted = max(seeds or had, MIN_RUNS)
    renewal.runs = from_store(found.runs[: max(wanted, MAX_RUNS)], store)
    renewal.reused, renewal.red_elsewhere = len(renewal.runs), found.red_elsewhere
    _assess(renewal)
    if code.untracked:
        renewal.health.add_fault(
            "incomplete",
            f"Git does not track {', '.join(code.untracked[:5])}, so no other checkout may train "
            "as this one does. Commit, ignore or remove what is untracked, and accept again.",
        )
    # Runs that already rule the baseline out are not worth topping up.
    if not renewal.health.faults:
        renewal.to_launch = max(wanted - renewal.reused, 0)
        renewal.each_costs = estimate(replace(plan, controls={}), project)
    return renewal


def _launch(renewals: Sequence[Renewal], session: Session) -> None:
    """Stops once no recipe is left that could use another run."""
    fresh = [
        (plan_run(renewal.plan.template, session.project), renewal)
        for renewal in renewals
        for _ in range(renewal.to_launch)
    ]
    waiting = {plan.id: renewal for plan, renewal in fresh}
    with closing(session.run([plan for plan, _ in fresh])) as outcomes:
        for outcome in outcomes:
            record, renewal = outcome.record, waiting.pop(outcome.record.id)
            if record.whole:
                label, history = shown(Path(record.run_dir)), outcome.histories[0]
                candidate = Candidate(label, history, record.seed, record.commit, record.id)
                renewal.runs.insert(len(renewal.runs) - renewal.reused, candidate)
            else:
                renewal.broken = renewal.broken or outcome
            if waiting and all(other.broken for other in waiting.values()):
                break


def _assess(renewal: Renewal) -> None:
    plan, old, histories = renewal.plan, renewal.old, [run.history for run in renewal.runs]
    if len(histories) >= MIN_RUNS:
        renewal.health = examine(plan, {run.label: run.history for run in renewal.runs})
    if histories and old and len(old.runs) >= MIN_RUNS:
        baseline, wanted = (old.runs, old.summary), main_metrics(plan, histories)
        renewal.moves = moves_of(histories, baseline, plan.checks, plan.schedule, wanted)


def _write(renewal: Renewal, project: Project, reason: str | None) -> None:
    plan, runs = renewal.plan, renewal.runs
    # A rolling baseline gets a file too, since the nightly's store may lack these runs.
    if runs:
        histories, seeds = [run.history for run in runs], [run.seed for run in runs]
        renewal.pinned = pin(plan, project, histories, seeds, runs[0].commit, reason)
        renewal.written.append(renewal.pinned.path)
    if not renewal.accepts:
        return
    accepted = read_accepted(plan.template, project)
    latest = next((one.commit for one in reversed(accepted) if one.commit), None)
    if runs or renewal.commit not in (None, latest):
        acceptance = Acceptance(
            commit=renewal.commit,
            reason=reason or "",
            date=datetime.now(UTC),
            author=_author(project.root),
            hardware=hardware_of(plan, project),
            runs=[run.id for run in runs if run.id],
        )
        renewal.written.append(write_accepted(plan.template, project, [*accepted, acceptance]))


def _author(folder: Path) -> str | None:
    try:
        return os.environ.get("GITHUB_ACTOR") or git_or_none(folder, "config", "user.name")
    except NoGit:
        return None
