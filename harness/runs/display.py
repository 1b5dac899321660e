"""Runs and their verdicts, for the terminal."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from check_metrics.baseline.alignment import attempt_label
from check_metrics.table import plain, print_verdict, status_label
from check_metrics.verdict import worst
from harness.durations import format_duration
from harness.recipe.layers import shown
from harness.runs.plan import LOG_FILE, RunPlan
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
    for record in records:
        if not record.whole and record.log_tail:
            line(f"{attempt_label(record.attempt)}The end of {LOG_FILE}:")
            line("\n".join(f"  {logged}" for logged in record.log_tail), "dim")
    for record in records:
        line(f"{attempt_label(record.attempt) or 'Run folder: '}{shown(Path(record.run_dir))}")
    if first.status != "pass":
        broken = next((record for record in records if not record.whole), first)
        line(f"Reproduce: {broken.reproduce}")


def print_tally(console: Console, records: Sequence[RunRecord]) -> None:
    console.print()
    for record in records:
        label = status_label(record.status)
        label.pad_right(12 - len(label))
        console.print(Text.assemble(label, plain(record.recipe)), soft_wrap=True)
    counts = Counter(record.status for record in records)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    console.print(Text.assemble(status_label(worst(counts)), f": {tally}."))


def print_plan(console: Console, plan: RunPlan, lack: str | None) -> None:
    recipe, job = plan.recipe, plan.job
    needs = [f"{recipe.max_steps} steps"] if recipe.max_steps else []
    needs.append(f"{job.nodes} x {job.gpus} GPUs" if job.gpus else "no GPU")
    needs.append(f"timeout {format_duration(job.timeout)}" if job.timeout else "no timeout")
    rows = [
        ("file", shown(plan.template.path)),
        ("stack", f"{recipe.stack}: {', '.join(needs)}"),
        ("in", str(job.cwd)),
        *(("env", f"{name}={shlex.quote(value)}") for name, value in recipe.env.items()),
        ("command", shlex.join(job.command)),
        *((name, " ".join(text.split())) for name, text in plan.invocation.files.items()),
        ("metrics", shown(plan.metrics_path)),
        *(("advisory" if entry.advisory else "check", entry.check) for entry in recipe.checks),
        *([("not here", lack)] if lack else []),
    ]
    console.print(plain(f"{recipe.name} (seed {plan.seed})", "bold"), soft_wrap=True)
    for label, text in rows:
        console.print(Text.assemble(plain(f"  {label:<13}", "dim"), plain(text)), soft_wrap=True)
    console.print()
