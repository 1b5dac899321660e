"""Existing runs that are offered for a baseline: stored nights, and logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from check_metrics import History, load
from check_metrics.baseline import MIN_RUNS
from harness.recipe.project import Project
from harness.runs.baselines.nights import rolling_runs
from harness.runs.baselines.pinned import BaselineError, hardware_of
from harness.runs.folder import record_around
from harness.runs.plan import RunPlan
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun, open_store


@dataclass(frozen=True)
class Candidate:
    """A run that is offered for a baseline. A log from elsewhere has only a label and a history."""

    label: str
    history: History
    seed: int | None = None
    commit: str | None = None
    id: str | None = None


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
    if record.trigger == "verify":
        return "is a verification, whose runs are short and have other settings."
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
