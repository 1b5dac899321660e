"""What a run is likely to cost."""

import statistics
from dataclasses import dataclass
from typing import Literal

from harness.recipe.project import Project
from harness.runs.baselines.pinned import hardware_of
from harness.runs.plan import RunPlan
from harness.runs.store import StoreError, open_store

PAST_RUNS = 10
Basis = Literal["past runs", "timeout"]


@dataclass(frozen=True)
class Estimate:
    seconds: float
    gpu_hours: float
    basis: Basis


def gpu_hours(plan: RunPlan, seconds: float) -> float:
    return plan.job.nodes * plan.job.gpus * seconds / 3600


def format_gpu_hours(hours: float) -> str:
    return f"{hours:,.1f} GPU-hours" if hours >= 1 else f"{hours:.2g} GPU-hours"


def estimate(plan: RunPlan, project: Project) -> Estimate | None:
    """The median of the latest whole runs of the same training, or else the longest it may take."""
    if past := _past_seconds(plan, project):
        return _with_controls(plan, statistics.median(past), "past runs")
    if plan.recipe.timeout is None:
        return None
    return _with_controls(plan, plan.recipe.timeout * plan.recipe.segments, "timeout")


def estimate_seconds(plan: RunPlan, project: Project) -> float | None:
    """None for a recipe that has no past run and no timeout."""
    found = estimate(plan, project)
    return None if found is None else found.seconds


def estimate_gpu_hours(plan: RunPlan, project: Project) -> float | None:
    """None for a GPU recipe that has no past run and no timeout."""
    if not plan.job.gpus:
        return 0.0
    found = estimate(plan, project)
    return None if found is None else found.gpu_hours


def _with_controls(plan: RunPlan, seconds: float, basis: Basis) -> Estimate:
    """A control is counted in proportion to its steps."""
    steps = plan.recipe.max_steps
    times = [(plan, seconds)] + [
        (last, seconds * ((last.recipe.max_steps or steps) / steps if steps else 1))
        for *_, last in plan.controls.values()
    ]
    return Estimate(sum(time for _, time in times), sum(gpu_hours(*pair) for pair in times), basis)


def _past_seconds(plan: RunPlan, project: Project) -> list[float]:
    try:
        past = open_store(project).runs(
            plan.recipe.name,
            limit=PAST_RUNS,
            whole=True,
            fingerprint=plan.template.fingerprint,
            hardware=hardware_of(plan, project),
        )
    except StoreError:
        return []  # An estimate is not worth stopping a run for.
    return [run.seconds for run in past]
