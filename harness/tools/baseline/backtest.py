"""What a proposed check would have said on the stored nights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from check_metrics import Verdict
from harness.recipe.project import Project
from harness.runs.baselines.nights import comparable_nights, rolling_runs
from harness.runs.baselines.reference import judge_of
from harness.runs.plan import RunPlan
from harness.runs.store import StoredRun, open_store


@dataclass(frozen=True)
class Replay:
    night: StoredRun
    verdict: Verdict


def backtest(plan: RunPlan, project: Project, checks: Sequence[str], limit: int) -> list[Replay]:
    """Oldest first. Each night is judged with the reruns it had, and never against later nights."""
    store = open_store(project)
    history = cache(store.history)
    comparable = comparable_nights(plan, project, store)
    whole = {run.id for run in comparable}
    nights = [run for run in comparable if run.attempt == 0][:limit][::-1]
    judge = judge_of(plan, project)
    replays = []
    for night, record in zip(nights, store.records(run.id for run in nights), strict=True):
        if count := plan.recipe.baseline.nights:
            earlier = rolling_runs(plan, project, store, count, before=night.started)
            judge = replace(judge, baseline=[history(run.id) for run in earlier])
        attempts = [history(id_) for id_ in (night.id, *record.judged_with) if id_ in whole]
        replays.append(Replay(night, judge.verdict(attempts, checks)))
    return replays
