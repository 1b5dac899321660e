"""What a call would run, for the terminal."""

import shlex

from rich.console import Console
from rich.text import Text

from check_metrics.table import plain
from harness.durations import format_duration
from harness.recipe.layers import shown
from harness.runs.plan import RunPlan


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
