"""Puts an audit's result together, judges it as a whole, and readies it for a repository."""

import re
import statistics
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from harness.execution.cost import estimate, gpu_hours
from harness.recipe.project import Project
from harness.runs.plan import RunPlan
from harness.runs.provenance import checkout_at
from harness.tools.audit.cheapest import cheapest_set
from harness.tools.audit.grading import fault_result, vouched
from harness.tools.audit.planning import Scope, Slot
from harness.tools.audit.stored import AuditedRecipe, AuditResult, Cell, Control, FaultResult

_ABSOLUTE_FOLDERS = re.compile(r"(?<![\w./:-])/(?:[^\s/:'\"]+/)+")


def result_of(
    scope: Scope, filled: Sequence[tuple[Slot, Cell | Control]], notes: list[str], project: Project
) -> AuditResult:
    controls = [entry for _, entry in filled if isinstance(entry, Control)]
    cells: dict[str, list[Cell]] = {fault.name: [] for fault in scope.faults}
    for slot, entry in filled:
        if slot.fault and isinstance(entry, Cell):
            cells[slot.fault.name].append(vouched(entry, controls))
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
        controls=controls,
        cheapest=cheapest_set(recipes, faults),
        notes=notes,
    )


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
    filed: RunPlan, filled: Sequence[tuple[Slot, Cell | Control]], project: Project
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
