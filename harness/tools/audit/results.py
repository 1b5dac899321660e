"""Puts an audit's result together, judges it as a whole, and readies it for a repository."""

import re
import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from harness.execution.cost import estimate, gpu_hours
from harness.recipe.project import Project
from harness.runs.plan import RunPlan
from harness.runs.provenance import checkout_at
from harness.tools.audit.grading import fault_result, vouched
from harness.tools.audit.planning import Scope, Slot
from harness.tools.audit.stored import (
    AuditedRecipe,
    AuditResult,
    Cell,
    CheapestSet,
    FaultResult,
    HealthyRun,
)

SEARCH_SECONDS = 20
# A second of one GPU costs this many of a run's time, so that time all but only breaks ties.
GPU_WEIGHT = 1000
_LEAST_COST = 0.01  # A recipe that was free would be taken whether it was needed or not.
_ABSOLUTE_FOLDERS = re.compile(r"(?<![\w./:-])/(?:[^\s/:'\"]+/)+")


def result_of(
    scope: Scope, filled: Sequence[tuple[Slot, Cell | HealthyRun]], project: Project
) -> AuditResult:
    healthy = [entry for _, entry in filled if isinstance(entry, HealthyRun)]
    cells: dict[str, list[Cell]] = {fault.name: [] for fault in scope.faults}
    for slot, entry in filled:
        if slot.fault and isinstance(entry, Cell):
            cells[slot.fault.name].append(vouched(entry, healthy))
    outlines = [plan.template.outline for plan in scope.recipes]
    faults: list[FaultResult] = []
    harmless: list[FaultResult] = []
    for fault in scope.faults:
        result = fault_result(fault, cells[fault.name], fault.out_of_reach(outlines))
        (harmless if fault.harmless else faults).append(result)
    recipes = [_audited(plan, filled, project) for plan in scope.recipes]
    checkout = checkout_at(scope.recipes[0].job.cwd)
    return AuditResult(
        suite=scope.suite,
        partial=scope.partial,
        finished=datetime.now(UTC),
        commit=checkout.commit,
        edits=checkout.edits,
        recipes=recipes,
        faults=faults,
        harmless=harmless,
        controls=healthy,
        cheapest=cheapest_set(recipes, faults),
    )


def cheapest_set(recipes: Sequence[AuditedRecipe], faults: Sequence[FaultResult]) -> CheapestSet:
    """The recipes that catch all that the suite does, at the least cost: a weighted set cover."""
    catchers = [set(fault.caught_by) for fault in faults if fault.caught_by]
    useful = [recipe for recipe in recipes if any(recipe.name in names for names in catchers)]
    if not useful:
        return CheapestSet()
    costs = [max(3600 * GPU_WEIGHT * r.gpu_hours + r.seconds, _LEAST_COST) for r in useful]
    covers = np.array([[recipe.name in names for recipe in useful] for names in catchers], float)
    found = milp(
        costs,
        constraints=LinearConstraint(covers, lb=1),
        integrality=np.ones(len(useful)),
        bounds=Bounds(0, 1),
        options={"time_limit": SEARCH_SECONDS, "mip_rel_gap": 0},
    )
    taken = np.ones(len(useful)) if found.x is None else found.x
    names = [recipe.name for recipe, share in zip(useful, taken, strict=True) if share > 0.5]
    return CheapestSet(recipes=names, exact=bool(found.success))


def portable(result: AuditResult, project: Project) -> AuditResult:
    """With no run folders, and no path of this machine in its messages."""

    def without_paths(text: str) -> str:
        for folder, name in ((project.root, ""), (Path.home(), "~/")):
            text = text.replace(f"{folder}/", name)
        return _ABSOLUTE_FOLDERS.sub("…/", text)

    copy = result.model_copy(deep=True)
    for run in copy.runs:
        run.run_dir, run.reason = None, run.reason and without_paths(run.reason)
    for fault in copy.planted:
        fault.reason = fault.reason and without_paths(fault.reason)
        for compared in fault.comparisons:
            compared.reason = compared.reason and without_paths(compared.reason)
    copy.notes = list(map(without_paths, copy.notes))
    return copy


def _audited(
    filed: RunPlan, filled: Sequence[tuple[Slot, Cell | HealthyRun]], project: Project
) -> AuditedRecipe:
    own = [(slot, entry) for slot, entry in filled if slot.filed is filed]
    name, checks = filed.recipe.name, filed.recipe.check_texts(advisory=False)
    # The store's healthy runs are the best guide, since its estimate counts control runs too.
    for plan in (*[slot.plan for slot, _ in own if slot.plan and not slot.fault][:1], filed):
        if (cost := estimate(plan, project)) and cost.basis == "past runs":
            seconds, hours = cost.seconds, cost.gpu_hours
            break
    else:
        whole = [entry.seconds for _, entry in own if entry.status in ("pass", "caught", "missed")]
        seconds = statistics.median_low(whole or [0])
        hours = gpu_hours(filed, seconds)
    return AuditedRecipe(name=name, checks=checks, seconds=round(seconds, 2), gpu_hours=hours)
