"""What a run says about its fault, and what a fault's runs say together."""

from collections.abc import Sequence
from typing import Any

from check_metrics import CheckResult
from harness.execution.trial import Outcome
from harness.judge.verdicts import counts
from harness.launchers import endings
from harness.runs.plan import RunPlan
from harness.tools.audit.faults import Fault
from harness.tools.audit.onset import onset
from harness.tools.audit.stored import (
    Cell,
    CellStatus,
    Control,
    FailedCheck,
    FaultResult,
    FaultStatus,
)

# The fault was in a run that trained to its end, and no check can be credited with it.
_SURVIVED = ("missed", "suspect", "incomplete", "unproven")


def is_worth_keeping(outcome: Outcome) -> bool:
    """For a later call. What kills an audit may kill its runs a moment sooner."""
    return _was_tried(outcome) and all(r.cause != endings.KILLED for r in outcome.records)


def _was_tried(outcome: Outcome) -> bool:
    return all(map(counts, outcome.records))


def control_of(plan: RunPlan, outcome: Outcome) -> Control:
    record = outcome.record
    return Control(
        **_about_run(plan, outcome),
        status=record.status,
        failed=_failures(plan, outcome),
        held=[result.check for result in _gating(outcome, "pass")],
        reason=_what_it_lacks(outcome) if record.status in ("incomplete", "suspect") else None,
    )


def cell_of(plan: RunPlan, outcome: Outcome) -> Cell:
    """As the run alone has it. `vouched` then holds it against the healthy controls."""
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
        **_about_run(plan, outcome),
        status=status,
        failed=failed,
        suspected=[result.check for result in _gating(outcome, "suspect")],
        departures=record.explanation.departures if record.explanation else [],
        reason=None if status in ("caught", "missed") else _what_it_lacks(outcome),
    )


def vouched(cell: Cell, controls: Sequence[Control]) -> Cell:
    """A failure counts if its check held on a healthy run of the recipe, and failed on none."""
    own = [control for control in controls if control.recipe == cell.recipe]
    if not own or not cell.failed:
        return cell
    alarms = {failure.check for control in own for failure in control.failed}
    held = {check for c in own if c.in_copy or not cell.in_copy for check in c.held} - alarms
    failed = [f.model_copy(update={"counts": f.check in held}) for f in cell.failed]
    if any(failure.counts for failure in failed):
        return cell.model_copy(update={"failed": failed})
    reason = (
        "What failed here fails on a healthy control too."
        if all(failure.check in alarms for failure in failed)
        else "No healthy control passed the checks that failed here."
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


def _about_run(plan: RunPlan, outcome: Outcome) -> dict[str, Any]:
    return {
        "recipe": outcome.record.recipe,
        "seed": outcome.record.seed,
        "seconds": round(sum(record.seconds for record in outcome.records), 2),
        "in_copy": plan.template.tree is not None,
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
