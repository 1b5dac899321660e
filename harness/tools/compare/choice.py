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
from harness.runs.plan import RunPlan
from harness.runs.record import RunRecord
from harness.runs.store import StoreError, open_store
from harness.tools.compare.pair import Pair

_LATEST = 25  # runs, of which one comparison may make twenty
# A GPU's second is taken to cost as much as this many of a CPU.
_GPU_WEIGHT = 100


def choose(pairs: Sequence[Pair], session: Session) -> tuple[list[Pair], list[Pair]]:
    """The recipes to compare, and those to try next if none of the change runs in the first.

    The first are the cheapest that used the changed files in earlier comparisons, and any whose
    settings changed. If a changed file is left over, those that were never compared are added.
    """
    plans = {pair: pair.sides["head"].filed for pair in pairs}
    runnable = [pair for pair in pairs if not missing_requirement(plans[pair], session.launcher)]
    reach: dict[Pair, set[object]] = {}
    costs: dict[Pair, float] = {}
    wanted, unknown = set[object](), set[Pair]()
    for pair in runnable or pairs:
        diff, source = pair.question.diff, pair.sides["head"].side.tree.source
        past = _latest_comparison(session.project, plans[pair].recipe.name)
        used = past.comparison.files if past and past.comparison is not None else []
        changed = {source / name for name in (*diff.code, *diff.data)}
        reach[pair] = {*changed & {source / name for name in used}}
        # Only this recipe can show what an edit to its own settings does to it.
        reach[pair] |= {pair} if pair.question.settings_differ else set()
        wanted |= reach[pair] | changed
        costs[pair] = _cost(plans[pair], past, session.project)
        unknown |= set() if past else {pair}
    chosen = set[Pair]()
    while useful := [pair for pair in reach if reach[pair] & wanted]:
        best = min(useful, key=lambda pair: costs[pair] / len(reach[pair] & wanted))
        chosen.add(best)
        wanted -= reach[best]
    chosen |= unknown if wanted else set()
    chosen = chosen or {min(costs, key=costs.__getitem__)}
    if len(chosen) < len(pairs):
        names = ", ".join(sorted(plans[pair].recipe.name for pair in chosen))
        of_all = f"{len(chosen)} of {counted(len(pairs), 'recipe')}"
        session.listener(Notice(f"Comparing {of_all}, chosen by the changed files: {names}"))
    spare = [pair for pair in reach if pair not in chosen and (reach[pair] or pair in unknown)]
    return [pair for pair in reach if pair in chosen], spare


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
