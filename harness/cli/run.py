"""`converge run`."""

import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli.options import AsJson, Jobs, LauncherName, Overrides, Selectors, Suite, print_json

if TYPE_CHECKING:
    from harness.launchers.base import Launcher
    from harness.recipe.project import Project
    from harness.runs.plan import RunPlan
    from harness.runs.record import RunRecord


def run(
    selectors: Selectors = None,
    suite: Suite = None,
    overrides: Overrides = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="A fresh one by default.")] = None,
    launcher: LauncherName = None,
    jobs: Jobs = None,
    max_reruns: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Extra runs to spend on suspects. 20 by default."),
    ] = None,
    trigger: Annotated[
        Literal["local", "pr", "nightly"],
        typer.Option(help="Only nightly runs enter the history."),
    ] = "local",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would run, and its cost.")
    ] = False,
    wandb: Annotated[
        str | None, typer.Option(metavar="[ENTITY/]PROJECT", help="Publish the runs to W&B.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train recipes and judge them."""
    from check_metrics.table import make_console, say
    from check_metrics.verdict import EXIT_CODES
    from harness.execution.budget import budget_for, limit_of
    from harness.execution.session import Session, make_launcher
    from harness.launchers.cluster import ClusterUnreachable
    from harness.recipe.project import Project
    from harness.reports.publishing import Publisher
    from harness.reports.terminal.run import print_attempts
    from harness.reports.terminal.tally import overall_status, print_tally
    from harness.runs.plan import plan_run

    project = Project()
    templates = project.catalog.select(selectors or [], suite)
    plans = [plan_run(t.overridden(overrides or []), project, seed) for t in templates]
    chosen = make_launcher(project, launcher)
    if dry_run:
        _show_plans(plans, chosen, project, limit_of(suite, project), as_json)
    budget = budget_for(suite, plans, project)
    if dry_run:
        return
    errors = make_console(sys.stderr)
    results = errors if as_json else make_console()
    publisher = None if wandb is None else Publisher(project, wandb, errors)
    records: dict[str, RunRecord] = {}
    session = Session(project, chosen, errors, trigger, jobs, max_reruns, budget)
    try:
        with closing(session.run(plans)) as outcomes:
            for outcome in outcomes:
                print_attempts(results, outcome.records)
                records |= {record.id: record for record in outcome.records}
    except ClusterUnreachable as error:
        say(errors, f"converge: {error}")
        raise typer.Exit(EXIT_CODES["incomplete"]) from None
    if publisher:
        records = {record.id: record for record in publisher.linked(list(records.values()))}
    in_order = [records[plan.id] for plan in plans]
    if as_json:
        print_json([record.summary() for record in in_order])
    elif len(in_order) > 1:
        print_tally(results, in_order)
    raise typer.Exit(EXIT_CODES[overall_status(in_order)])


def _show_plans(
    plans: "list[RunPlan]",
    launcher: "Launcher",
    project: "Project",
    limit: float | None,
    as_json: bool,
) -> None:
    from check_metrics.table import make_console
    from harness.execution.cost import estimate, estimate_gpu_hours
    from harness.execution.runner import missing_requirement
    from harness.reports.terminal.dry_run import print_plan, print_total

    if not as_json:
        console = make_console()
        costs = [estimate(plan, project) if plan.job.gpus else None for plan in plans]
        for plan, cost in zip(plans, costs, strict=True):
            print_plan(console, plan, missing_requirement(plan, launcher), cost)
        print_total(console, plans, costs, limit)
        return
    print_json(
        [
            {
                "recipe": plan.recipe.name,
                "seed": plan.seed,
                "run_dir": str(plan.run_dir),
                "command": plan.job.command,
                "env": plan.job.env,
                "checks": [entry.check for entry in plan.recipe.checks],
                "missing": missing_requirement(plan, launcher),
                "gpu_hours": estimate_gpu_hours(plan, project),
            }
            for plan in plans
        ]
    )
