"""What one launch left behind, read back from its folder."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from check_metrics import History, SourceError, load
from harness.judge.certainty import broken_check
from harness.launchers.base import JobState
from harness.launchers.endings import INFRASTRUCTURE
from harness.launchers.logs import tail_of
from harness.runs.plan import RunPlan

TAIL_LINES = 20
_TAIL_BYTES = 16_384
_MAX_LINE = 500


@dataclass(frozen=True)
class Attempt:
    """`problems` say why the run cannot count as whole, whatever its metrics show."""

    plan: RunPlan
    started: datetime
    seconds: float
    history: History
    problems: tuple[str, ...]
    launched: bool = True
    cause: str | None = None
    # It was lost to the cluster before any check had failed, so it says nothing about the commit.
    infrastructure: bool = False
    control_gpu_hours: float = 0.0


def collect(plan: RunPlan, started: datetime, seconds: float, ending: JobState) -> Attempt:
    problems = [ending.failure] if ending.failure else []
    try:
        history = read_history(plan)
    except SourceError as error:
        history = History({})
        problems.append(str(error))
    lost = ending.cause in INFRASTRUCTURE and not broken_check(plan, history)
    return Attempt(plan, started, seconds, history, tuple(problems), True, ending.cause, lost)


def read_history(plan: RunPlan) -> History:
    path, run_dir = plan.metrics_path, plan.run_dir.resolve()
    if not path.exists():
        raise SourceError(f"The trainer wrote no {path.relative_to(run_dir)} in its run folder.")
    if not path.resolve().is_relative_to(run_dir):
        raise SourceError(f"{path} links out of the run folder, so it may be an earlier run's.")
    return load(path, format=plan.recipe.metrics_format, step_key=plan.recipe.step_key)


def log_tail(log: Path) -> list[str]:
    """The last lines, as a terminal would have left them."""
    lines = (line.rstrip().rpartition("\r")[2] for line in tail_of(log, _TAIL_BYTES).split("\n"))
    return [line[:_MAX_LINE] for line in lines if line.strip()][-TAIL_LINES:]
