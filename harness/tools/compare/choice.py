"""Which recipes to compare when none is named."""

import math
from collections.abc import Sequence
from contextlib import suppress

from check_metrics.english import counted
from harness.execution.cost import estimate
from harness.execution.events import Notice
from harness.execution.runner import missing_requirement
from harness.execution.session import Session
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.plan import RunPlan, plan_run
from harness.runs.record import RunRecord
from harness.runs.store import StoreError, open_store
from harness.tools.compare.sides import SideFinder

_LATEST = 5
# A GPU's second is taken to cost as much as this many of a CPU.
_GPU_WEIGHT = 100


def choose_recipes(
    templates: Sequence[RecipeTemplate], finder: SideFinder, session: Session
) -> list[RecipeTemplate]:
    """The cheapest that ran the changed files in earlier comparisons, and any that were edited.

    If a changed Python file is left over, recipes that have never been compared are added.
    """
    project = session.project
    plans = [plan_run(template, project) for template in templates]
    plans = [plan for plan in plans if not missing_requirement(plan, session.launcher)] or plans
    if not finder.request.is_of_commits:
        return [plan.template for plan in plans]
    reach: dict[str, set[str]] = {}
    costs: dict[str, float] = {}
    wanted, unknown = set[str](), []
    for plan in plans:
        commits, name = finder.commits_of(plan.template, plan.job.cwd.resolve()), plan.recipe.name
        assert commits is not None
        changed = {str(commits.repository / file) for file in commits.changed}
        past = _latest_comparison(project, name)
        ran = past.comparison.files if past and past.comparison is not None else []
        reach[name] = changed & {str(commits.repository / file) for file in ran}
        # Only this recipe can show what an edit to its own files does to it.
        if changed & {str(layer.path.resolve()) for layer in plan.template.layers}:
            reach[name].add(name)
        wanted |= reach[name] | {file for file in changed if file.endswith(".py")}
        costs[name] = _cost(plan, past, project)
        unknown += [name] * (past is None)
    chosen = set[str]()
    while useful := [name for name in reach if reach[name] & wanted]:
        best = min(useful, key=lambda name: costs[name] / len(reach[name] & wanted))
        chosen.add(best)
        wanted -= reach[best]
    chosen |= set(unknown if wanted else ())
    chosen = chosen or {min(costs, key=costs.__getitem__)}
    if len(chosen) < len(templates):
        names = ", ".join(sorted(chosen))
        of_all = f"{len(chosen)} of {counted(len(templates), 'recipe')}"
        session.listener(Notice(f"Comparing {of_all}, chosen by the changed files: {names}"))
    return [plan.template for plan in plans if plan.recipe.name in chosen]


def _latest_comparison(project: Project, recipe: str) -> RunRecord | None:
    with suppress(StoreError):
        store = open_store(project)
        ids = [run.id for run in store.runs(recipe, limit=_LATEST, trigger="compare")]
        for record in store.records(ids):
            if record.comparison is not None and record.comparison.finding:
                return record
    return None


def _cost(plan: RunPlan, past: RunRecord | None, project: Project) -> float:
    guess = None if past else estimate(plan, project)
    seconds = past.seconds if past else guess.seconds if guess else math.inf
    return (1 + _GPU_WEIGHT * plan.job.nodes * plan.job.gpus) * max(seconds, 0.01)
