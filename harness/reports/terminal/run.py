"""Runs and their verdicts, for the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from check_metrics.english import counted
from check_metrics.table import plain, plain_table, print_verdict, say
from check_metrics.verdict import attempt_label
from harness.durations import format_duration
from harness.recipe.layers import shown
from harness.reports import wording
from harness.reports.terminal.failed_curves import print_failed_curves
from harness.reports.terminal.tally import print_line
from harness.runs.explanation import Explanation
from harness.runs.plan import LOG_FILE
from harness.runs.record import RunRecord


def print_outcome(console: Console, records: Sequence[RunRecord], verbose: bool) -> None:
    """A pass takes one line, with whatever a reader should still know about it."""
    first = records[0]
    if verbose or first.status != "pass":
        print_attempts(console, records)
        return
    held = counted(sum(not check.advisory for check in first.checks), "check")
    print_line(console, first, first.recipe, f"{held} held ({_seeds_and_time(records)})")
    advisory = [c for c in first.checks if c.advisory and c.status != "pass"]
    for remark in (*(f"{c.check} (advisory): {c.status}" for c in advisory), *first.notes):
        say(console, f"  Note: {remark}", "dim")


def print_attempts(console: Console, records: Sequence[RunRecord]) -> None:
    """The attempts of one recipe, and their joint verdict."""
    first = records[0]
    console.print()
    say(console, f"{first.recipe} ({_seeds_and_time(records)})", "bold")
    print_verdict(console, first.verdict)
    print_failed_curves(console, records)
    if first.explanation:
        _print_briefly(console, first.explanation, first)
    for record in records:
        if not record.whole and record.log_tail:
            say(console, f"{attempt_label(record.attempt)}The end of {LOG_FILE}:")
            say(console, "\n".join(f"  {logged}" for logged in record.log_tail), "dim")
    for record in records:
        label = attempt_label(record.attempt) or "Run folder: "
        say(console, f"{label}{shown(Path(record.run_dir))}")
    if first.status != "pass":
        broken = next((record for record in records if not record.whole), first)
        say(console, f"Reproduce: {broken.reproduce}")


def print_explanation(console: Console, explanation: Explanation) -> None:
    """In full, with a row for each departure."""
    say(console, wording.line_of(explanation))
    if rows := wording.rows_of(explanation):
        table = plain_table(*wording.HEADINGS)
        for row in rows:
            table.add_row(*map(plain, row))
        console.print("", table, "")
    remarks = wording.remarks_of(explanation)
    if not explanation.obstacle:
        remarks.insert(0, wording.scope_of(explanation))
    for remark in remarks:
        say(console, remark, "dim")


def _seeds_and_time(records: Sequence[RunRecord]) -> str:
    seeds = ", ".join(str(record.seed) for record in records)
    took = format_duration(sum(record.seconds for record in records))
    return f"seed{'s' * (len(records) > 1)} {seeds}, {took}"


def _print_briefly(console: Console, explanation: Explanation, record: RunRecord) -> None:
    # A baseline check has already said why there is no baseline.
    remarks = [
        remark
        for remark in wording.remarks_of(explanation)
        if not any(remark in check.message for check in record.checks)
    ]
    if remarks or wording.says_something(explanation):
        say(console, f"\n{wording.line_of(explanation)}", "bold")
    for remark in remarks:
        say(console, remark, "dim")
    if explanation.departures or explanation.timings:
        say(console, f"Details: converge explain {record.id[:8]}")
