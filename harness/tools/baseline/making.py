"""Makes a pinned baseline: from fresh runs, from logs, or from stored nights."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from check_metrics import History, load
from check_metrics.baseline import MIN_RUNS
from check_metrics.verdict import Status
from harness.execution.session import Session
from harness.execution.trial import Outcome
from harness.recipe.layers import shown
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.baselines.nights import rolling_runs
from harness.runs.baselines.pinned import BaselineError, Pinned, hardware_of, pin, require_reason
from harness.runs.baselines.reference import needs_baseline
from harness.runs.folder import record_around
from harness.runs.plan import RunPlan, plan_run
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun, open_store
from harness.tools.baseline.health import Health, examine


@dataclass(frozen=True)
class Candidate:
    """A run that is offered for a baseline. A log from elsewhere has only a label and a history."""

    label: str
    history: History
    seed: int | None = None
    commit: str | None = None
    id: str | None = None


@dataclass
class FreshRuns:
    """`broken` is a seed that did not finish. Leaving it out would hide how the recipe ends."""

    candidates: list[Candidate] = field(default_factory=list)
    broken: Outcome | None = None


@dataclass(frozen=True)
class Recording:
    """`pinned` is None if nothing was written. Then `broken` or `health` says why."""

    recipe: str
    health: Health
    pinned: Pinned | None = None
    broken: Outcome | None = None

    @property
    def status(self) -> Status:
        return "incomplete" if self.broken else self.health.status


def plan_for_pinning(template: RecipeTemplate, project: Project, reason: str | None) -> RunPlan:
    """Raises BaselineError for whatever would make the runs go to waste."""
    plan = plan_run(template, project)
    if plan.recipe.baseline.nights:
        raise BaselineError(
            f"{plan.recipe.name} gates on its last {plan.recipe.baseline.nights} nights, so a "
            "pinned baseline would go unused. Remove baseline.nights from the recipe first, or "
            "start its nights afresh with `converge accept`."
        )
    require_reason(plan, project, reason)
    return plan


def plans_to_record(
    project: Project, selectors: Sequence[str], suite: str | None, reason: str | None
) -> list[RunPlan]:
    """A glob or a suite passes over recipes that would not use a pinned baseline."""
    if not selectors and suite is None:
        raise BaselineError("Name the recipes to record, or give a glob or --suite.")
    templates = project.catalog.select(selectors, suite)
    if len(templates) > 1:
        templates = [
            template
            for template in templates
            if template.name in selectors or _uses_pinned(plan_run(template, project))
        ]
    if not templates:
        raise BaselineError("None of these recipes has a check against a pinned baseline.")
    return [plan_for_pinning(template, project, reason) for template in templates]


def _uses_pinned(plan: RunPlan) -> bool:
    return needs_baseline(plan) and not plan.recipe.baseline.nights


def record(
    session: Session, plans: Sequence[RunPlan], seeds: int, reason: str | None
) -> list[Recording]:
    """A recipe that fails does not hold up the others."""
    fresh = run_fresh_seeds(session, [(plan, seeds) for plan in plans])
    return [
        Recording(plan.recipe.name, Health(), broken=runs.broken)
        if runs.broken
        else pin_if_healthy(plan, session.project, runs.candidates, reason)
        for plan, runs in zip(plans, fresh, strict=True)
    ]


def run_fresh_seeds(session: Session, wanted: Sequence[tuple[RunPlan, int]]) -> list[FreshRuns]:
    """So many more runs of each recipe. It stops once no recipe is left that could use any."""
    results = [FreshRuns() for _ in wanted]
    plans, owner = [], {}
    for (plan, count), result in zip(wanted, results, strict=True):
        for _ in range(count):
            plans.append(plan_run(plan.template, session.project))
            owner[plans[-1].id] = result
    with closing(session.run(plans)) as outcomes:
        for outcome in outcomes:
            record, result = outcome.record, owner.pop(outcome.record.id)
            if record.whole:
                label, history = shown(Path(record.run_dir)), outcome.histories[0]
                result.candidates.append(
                    Candidate(label, history, record.seed, record.commit, record.id)
                )
            else:
                result.broken = result.broken or outcome
            if owner and all(waiting.broken for waiting in owner.values()):
                break
    return results


def pin_if_healthy(
    plan: RunPlan, project: Project, runs: Sequence[Candidate], reason: str | None
) -> Recording:
    health = examine(plan, {run.label: run.history for run in runs})
    if health.faults:
        return Recording(plan.recipe.name, health)
    histories, seeds = [run.history for run in runs], [run.seed for run in runs]
    pinned = pin(plan, project, histories, seeds, runs[0].commit, reason)
    return Recording(plan.recipe.name, health, pinned)


def from_store(runs: Sequence[StoredRun], store: Store) -> list[Candidate]:
    return [
        Candidate(f"run {run.id[:8]}", store.history(run.id), run.seed, run.commit, run.id)
        for run in runs
    ]


def from_nights(plan: RunPlan, project: Project, count: int) -> list[Candidate]:
    store = open_store(project)
    found = rolling_runs(plan, project, store, count)
    if len(found) < count:
        raise BaselineError(
            f"The store has {len(found)} trusted nightly runs of the recipe as it is now, not "
            f"{count}. Ask for fewer, or use `converge baseline record`."
        )
    return from_store(found, store)


def from_logs(plan: RunPlan, project: Project, logs: Sequence[Path]) -> list[Candidate]:
    paths = list({path.resolve(): path for path in logs}.values())
    if len(paths) < MIN_RUNS:
        raise BaselineError(
            f"A baseline takes {MIN_RUNS} different runs or more, not {len(paths)}."
        )
    runs: list[Candidate] = []
    for path in paths:
        known = record_around(path)
        if known and (fault := _unfit(known, plan, project, runs)):
            raise BaselineError(f"{path} {fault} Leave it out, or use `converge baseline record`.")
        history = load(path, step_key=plan.recipe.step_key)
        about = (known.seed, known.commit, known.id) if known else (None, None, None)
        runs.append(Candidate(str(path), history, *about))
    return runs


def _unfit(
    record: RunRecord, plan: RunPlan, project: Project, others: Sequence[Candidate]
) -> str | None:
    """Why one of our own runs cannot stand for the recipe."""
    hardware = hardware_of(plan, project)
    if record.trigger == "audit":
        return "is a run of an audit, which plants faults."
    if record.recipe != plan.recipe.name:
        return f"is a run of {record.recipe}, not of {plan.recipe.name}."
    if record.overrides:
        return f"was run with --set {' --set '.join(record.overrides)}."
    if record.fingerprint != plan.template.fingerprint:
        return "was run before the recipe changed what it trains."
    if record.hardware not in (hardware, None):
        return f"was run on {record.hardware}, not on {hardware}."
    if not record.whole:
        return (
            f"is a run that did not finish. {' '.join(record.own_account().problems[:1])}".strip()
        )
    if twin := next((other for other in others if other.seed == record.seed), None):
        return f"has the same seed as {twin.label}, and a baseline needs different seeds."
    if any(run.distrusted for run in open_store(project).runs(id=record.id)):
        return "is marked as untrusted."
    return None
