"""What a proposed check would have said on the stored nights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from check_metrics import Verdict
from check_metrics.judge import Judge
from harness.recipe.project import Project
from harness.runs.baselines.nights import comparable_nights, trusted
from harness.runs.baselines.reference import baseline_runs, false_alarm_of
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
    runs, remedy = baseline_runs(plan, project)
    false_alarm = false_alarm_of(plan, project)
    replays = []
    for night, record in zip(nights, store.records(run.id for run in nights), strict=True):
        if count := plan.recipe.baseline.nights:
            runs = [history(run.id) for run in trusted(comparable, count, before=night.started)]
        attempts = [history(id_) for id_ in (night.id, *record.judged_with) if id_ in whole]
        judge = Judge(plan.schedule, runs, false_alarm, remedy)
        replays.append(Replay(night, judge.verdict(attempts, checks)))
    return replays
