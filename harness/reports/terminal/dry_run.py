"""What a call would run, for the terminal."""

import shlex
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from check_metrics.english import counted
from check_metrics.table import plain, say
from harness.durations import format_duration
from harness.execution.cost import Estimate, format_gpu_hours
from harness.execution.log_checks import log_check_texts
from harness.recipe.identity import flattened
from harness.recipe.layers import shown
from harness.recipe.model import Control
from harness.runs.masking import secrets_of
from harness.runs.plan import RunPlan


def print_plan(
    console: Console,
    plan: RunPlan,
    lack: str | None,
    cost: Estimate | None,
    no_baseline: str | None,
) -> None:
    recipe, job = plan.recipe, plan.job
    needs = [f"{recipe.max_steps} steps"] if recipe.max_steps else []
    needs.append(f"{job.nodes} x {job.gpus} GPUs" if job.gpus else "no GPU")
    needs.append(f"timeout {format_duration(job.timeout)}" if job.timeout else "no timeout")
    needs += [f"up to {job.segments} segments"] if job.segments > 1 else []
    rows = [
        ("file", shown(plan.template.path)),
        ("stack", f"{recipe.stack}: {', '.join(needs)}"),
        ("in", str(job.cwd)),
        *(("env", f"{name}={shlex.quote(value)}") for name, value in recipe.env.items()),
        *(("pass_env", name) for name in recipe.pass_env),
        *(("setup", shlex.join(command)) for command in recipe.setup),
        ("command", shlex.join(job.command)),
        *(("after", shlex.join(command)) for command in recipe.after),
        *((name, " ".join(text.split())) for name, text in plan.invocation.files.items()),
        ("metrics", shown(plan.metrics_path)),
        *(("control", _control(name, recipe.controls[name])) for name in plan.controls),
        *(("advisory" if entry.advisory else "check", entry.check) for entry in recipe.checks),
        *(("advisory" if s.advisory else "check", text) for text, s, _ in log_check_texts(recipe)),
        *([("cost", _cost(cost))] if job.gpus else []),
        *([("quarantined", str(held))] if (held := recipe.quarantine_in_force()) else []),
        *([("not here", lack)] if lack else []),
        *([("baseline", no_baseline)] if no_baseline else []),
    ]
    say(console, f"{recipe.name} (seed {plan.seed})", "bold")
    secrets = secrets_of(recipe)
    for label, text in rows:
        console.print(
            Text.assemble(plain(f"  {label:<13}", "dim"), plain(secrets.mask(text))), soft_wrap=True
        )
    console.print()


def print_total(
    console: Console,
    plans: Sequence[RunPlan],
    costs: Sequence[Estimate | None],
    limit: float | None,
) -> None:
    on_gpus = [cost for plan, cost in zip(plans, costs, strict=True) if plan.job.gpus]
    total = format_gpu_hours(sum(cost.gpu_hours for cost in on_gpus if cost))
    line = f"Total: {counted(len(plans), 'recipe')}, {total}"
    line += "." if limit is None else f" of a budget of {limit:g}."
    if by_timeout := sum(cost is not None and cost.basis == "timeout" for cost in on_gpus):
        line += f" Counted at their timeout, having no past run: {by_timeout}."
    if unknown := on_gpus.count(None):
        line += f" Not counted, having no timeout either: {unknown}."
    say(console, line, "bold")


def _control(name: str, control: Control) -> str:
    changes, stop = (
        " ".join(f"{key}={value}" for key, value in flattened(block))
        for block in (control.set, control.stop)
    )
    return f"{name}: {changes or 'the same again'}" + (f", stopped by {stop}" if stop else "")


def _cost(cost: Estimate | None) -> str:
    if cost is None:
        return "unknown: it has no past run and no timeout"
    hours, time = format_gpu_hours(cost.gpu_hours), format_duration(cost.seconds)
    if cost.basis == "timeout":
        return f"at most {hours}, if it takes the {time} that it may"
    return f"about {hours}, since past runs took {time}"
