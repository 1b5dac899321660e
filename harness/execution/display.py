"""Runs and their verdicts, for the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from check_metrics.baseline.alignment import attempt_label
from check_metrics.table import plain, print_verdict
from harness.durations import format_duration
from harness.execution.failed_curves import print_failed_curves
from harness.recipe.layers import shown
from harness.runs.plan import LOG_FILE
from harness.runs.record import RunRecord


def print_attempts(console: Console, records: Sequence[RunRecord]) -> None:
    """The attempts of one recipe, and their joint verdict."""

    def line(text: str, style: str = "") -> None:
        console.print(plain(text, style), soft_wrap=True)

    first = records[0]
    seeds = f"seed{'s' * (len(records) > 1)} {', '.join(str(record.seed) for record in records)}"
    console.print()
    line(f"{first.recipe} ({seeds}, {format_duration(sum(r.seconds for r in records))})", "bold")
    print_verdict(console, first.verdict)
    print_failed_curves(console, records)
    for record in records:
        if not record.whole and record.log_tail:
            line(f"{attempt_label(record.attempt)}The end of {LOG_FILE}:")
            line("\n".join(f"  {logged}" for logged in record.log_tail), "dim")
    for record in records:
        line(f"{attempt_label(record.attempt) or 'Run folder: '}{shown(Path(record.run_dir))}")
    if first.status != "pass":
        broken = next((record for record in records if not record.whole), first)
        line(f"Reproduce: {broken.reproduce}")
