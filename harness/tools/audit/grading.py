"""What a run says about its fault, and what a fault's runs say together."""

import bisect
import math
from collections.abc import Sequence
from typing import Any

from check_metrics import CheckResult, History
from check_metrics.language import nodes
from check_metrics.schedule import Schedule
from harness.execution.trial import Outcome
from harness.judge.certainty import fails_for_good
from harness.judge.verdicts import counts
from harness.runs.plan import RunPlan
from harness.tools.audit.faults import Fault
from harness.tools.audit.stored import (
    Cell,
    CellStatus,
    FailedCheck,
    FaultResult,
    FaultStatus,
    HealthyRun,
)

# The fault was in a run that trained to its end, and no check can be credited with it.
_SURVIVED = ("missed", "suspect", "incomplete", "unproven")


def _was_tried(outcome: Outcome) -> bool:
    return all(map(counts, outcome.records))


def healthy_run_of(plan: RunPlan, outcome: Outcome) -> HealthyRun:
    record = outcome.record
    return HealthyRun(
        **_about_run(outcome),
        status=record.status,
        failed=_failures(plan, outcome),
        held=[result.check for result in _gating(outcome, "pass")],
        reason=_what_it_lacks(outcome) if record.status in ("incomplete", "suspect") else None,
    )


def cell_of(plan: RunPlan, outcome: Outcome) -> Cell:
    """As the run alone has it. `vouched` then holds it against the healthy runs."""
    record, from_crash = outcome.record, _only_in_crash_logs(outcome)
    failed = [failure for failure in _failures(plan, outcome) if failure.check not in from_crash]
    status: CellStatus
    if failed:
        status = "caught"
    elif not _was_tried(outcome):
        status = "not run"
    elif not all(attempt.whole for attempt in outcome.records):
        status = "crashed"
    elif record.status == "pass":
        status = "missed"
    else:
        status = "suspect" if record.status == "suspect" else "incomplete"
    return Cell(
        **_about_run(outcome),
        status=status,
        failed=failed,
        suspected=[result.check for result in _gating(outcome, "suspect")],
        departures=record.explanation.departures if record.explanation else [],
        reason=None if status in ("caught", "missed") else _what_it_lacks(outcome),
    )


def vouched(cell: Cell, healthy: Sequence[HealthyRun]) -> Cell:
    """A failure counts if its check held on a healthy run of the recipe, and failed on none."""
    own = [run for run in healthy if run.recipe == cell.recipe]
    if not own or not cell.failed:
        return cell
    alarms = {failure.check for run in own for failure in run.failed}
    held = {check for run in own for check in run.held} - alarms
    failed = [f.model_copy(update={"counts": f.check in held}) for f in cell.failed]
    if any(failure.counts for failure in failed):
        return cell.model_copy(update={"failed": failed})
    reason = (
        "What failed here fails on a healthy run too."
        if all(failure.check in alarms for failure in failed)
        else "No healthy run passed the checks that failed here."
    )
    return cell.model_copy(update={"failed": failed, "status": "unproven", "reason": reason})


def fault_result(fault: Fault, cells: list[Cell], out_of_reach: str | None) -> FaultResult:
    status: FaultStatus = "invalid"
    if any(cell.status == "caught" for cell in cells):
        status = "caught"
    elif any(cell.status in _SURVIVED for cell in cells):
        status = "missed"
    reason = None
    if status == "invalid":
        crashed = [f"It only crashes. {cell.reason}" for cell in cells if cell.status == "crashed"]
        reason = out_of_reach or next(iter(crashed), cells[0].reason)
    about = fault.model_dump(include={"name", "group", "mechanism", "report"})
    return FaultResult(**about, status=status, reason=reason, cells=cells)


def _about_run(outcome: Outcome) -> dict[str, Any]:
    return {
        "recipe": outcome.record.recipe,
        "seed": outcome.record.seed,
        "seconds": round(sum(record.seconds for record in outcome.records), 2),
        "in_copy": True,
        "run_dir": outcome.record.run_dir,
    }


def _gating(outcome: Outcome, status: str) -> list[CheckResult]:
    return [r for r in outcome.record.checks if r.status == status and not r.advisory]


def _only_in_crash_logs(outcome: Outcome) -> set[str]:
    """Log checks that failed only in runs that broke off. Any crash fails `lacks "Traceback"`."""
    failed: dict[bool, set[str]] = {True: set(), False: set()}
    for record in outcome.records:
        results = record.own_account().results
        failed[record.whole] |= {result.check for result in results if result.status == "fail"}
    return failed[False] - failed[True]


def _failures(plan: RunPlan, outcome: Outcome) -> list[FailedCheck]:
    """The earliest first."""
    parsed = {e.check: node for e, node in zip(plan.recipe.checks, plan.checks, strict=True)}
    failures = [
        FailedCheck(check=one.check, step=onset(one, parsed.get(one.check), outcome, plan.schedule))
        for one in _gating(outcome, "fail")
    ]
    return sorted(failures, key=lambda failure: (failure.step is None, failure.step))


def _what_it_lacks(outcome: Outcome) -> str:
    record = outcome.record
    if record.problems:
        problem = record.problems[0]
        tail = next((one.log_tail[-1] for one in outcome.records if one.cause and one.log_tail), "")
        return problem if tail.strip()[:60] in problem else f"{problem} Its log ends: {tail:.200}"
    if record.status == "suspect":
        return " ".join(["It looks worse than its baseline, unconfirmed.", *record.notes[-1:]])
    return next((result.message for result in _gating(outcome, "incomplete")), "")


def onset(
    result: CheckResult, check: nodes.Check | None, outcome: Outcome, schedule: Schedule
) -> int | None:
    """From which step the check had failed. None for a check of a lone number."""
    if result.parted_at is not None:
        return result.parted_at
    if result.baseline:
        return _departure(result, outcome)
    steps = [step for history in outcome.histories for step in _not_finite(result, history)]
    for history in outcome.histories:
        if check and (step := first_step_failed(check, history, schedule)) is not None:
            steps.append(step)
    # With no final step to go by, a window could have moved on until the run ended.
    ends = [reading.last_step for reading in result.readings if reading.last_step is not None]
    return min(steps, default=max(ends, default=None))


def _not_finite(result: CheckResult, history: History) -> list[int]:
    """The steps at which the check read NaN or infinity."""
    return [
        step
        for reading in result.readings
        if isinstance(series := history.get(reading.metric), dict)
        for step, value in series.items()
        if reading.covers(step) and not math.isfinite(value)
    ]


def first_step_failed(check: nodes.Check, history: History, schedule: Schedule) -> int | None:
    """The earliest step at which the history so far fails the check for good."""
    logged = {metric: history.get(metric) for metric in nodes.metrics_of(check)}
    curves = {metric: series for metric, series in logged.items() if isinstance(series, dict)}
    steps = sorted({step for series in curves.values() for step in series})

    def has_failed(last: int) -> bool:
        so_far = {m: {s: v for s, v in series.items() if s <= last} for m, series in curves.items()}
        return fails_for_good(check, History(logged | so_far), schedule)

    index = bisect.bisect_left(steps, True, key=has_failed)
    return steps[index] if index < len(steps) else None


def _departure(result: CheckResult, outcome: Outcome) -> int:
    explanation, metrics = outcome.record.explanation, {r.metric for r in result.readings}
    for departure in explanation.departures if explanation else ():
        if departure.metric in metrics:
            return departure.step
    return result.decided_on[0] if result.decided_on else result.baseline[0].first_step
