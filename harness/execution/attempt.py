"""What one launch left behind, read back from its folder."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from check_metrics import History, SourceError
from harness.execution.log_checks import check_log
from harness.execution.stages import with_after_metrics, with_failed_stage
from harness.judge.certainty import broken_check
from harness.judge.verdicts import Evidence
from harness.launchers.base import JobState
from harness.launchers.endings import INFRASTRUCTURE
from harness.launchers.logs import tail_of
from harness.runs.plan import RunPlan

TAIL_LINES = 20
_TAIL_BYTES = 16_384
_MAX_LINE = 500


@dataclass(frozen=True, kw_only=True)
class Attempt(Evidence):
    plan: RunPlan
    started: datetime
    seconds: float = 0.0
    ran_on: str | None = None
    control_gpu_hours: float = 0.0
    control_dirs: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)  # empty if they are unknown


def collect(plan: RunPlan, started: datetime, seconds: float, ending: JobState) -> Attempt:
    ending = with_failed_stage(plan, ending)
    problems = [ending.failure] if ending.failure else []
    history = History({})
    try:
        history = plan.source.read()
        history = history if ending.failure else with_after_metrics(plan, history)
    except SourceError as error:
        problems.append(str(error))
    lost = ending.cause in INFRASTRUCTURE and not broken_check(plan, history)
    is_whole = not problems and not plan.schedule.shortfall(history)
    evidence = history, tuple(problems), ending.cause, lost
    results = check_log(plan.recipe, plan.job.log, is_whole)
    return Attempt(
        *evidence, results, plan=plan, started=started, seconds=seconds, ran_on=ending.ran_on
    )


def log_tail(log: Path) -> list[str]:
    """The last lines, as a terminal would have left them."""
    lines = (line.rstrip().rpartition("\r")[2] for line in tail_of(log, _TAIL_BYTES).split("\n"))
    return [line[:_MAX_LINE] for line in lines if line.strip()][-TAIL_LINES:]
