"""`converge run`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli.options import (
    AsJson,
    Jobs,
    LauncherName,
    Overrides,
    Selectors,
    Suite,
    Verbose,
    print_json,
)

if TYPE_CHECKING:
    from harness.launchers.base import Launcher
    from harness.recipe.project import Project
    from harness.runs.plan import RunPlan


def run(
    selectors: Selectors = None,
    suite: Suite = None,
    overrides: Overrides = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The recipe's seed, or else a fresh one.")
    ] = None,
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
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Train recipes and judge them."""
    from check_metrics.table import make_console
    from check_metrics.verdict import EXIT_CODES
    from harness.execution.budget import budget_for, limit_of
    from harness.execution.events import Decided, Event
    from harness.execution.session import Session, make_launcher, run_all
    from harness.judge.verdicts import overall_status
    from harness.recipe.overrides import Override
    from harness.recipe.project import Project
    from harness.reports.publishing import Publisher
    from harness.reports.terminal.progress import Progress
    from harness.reports.terminal.run import print_outcome
    from harness.reports.terminal.tally import print_tally, print_total
    from harness.runs.plan import plan_first_runs
    from harness.tools.verify.controls import control_results

    project = Project()
    plans = plan_first_runs(
        project, selectors or [], suite, map(Override.parse, overrides or []), seed
    )
    chosen = make_launcher(project, launcher)
    if dry_run:
        _show_plans(plans, chosen, project, limit_of(suite, project), as_json)
        budget_for(suite, plans, project)
        return
    errors = make_console(sys.stderr)
    results, progress = errors if as_json else make_console(), Progress(errors)
    publisher = None if wandb is None else Publisher(project, wandb, errors)

    def show(event: Event) -> None:
        progress(event)
        if isinstance(event, Decided) and event.outcome.record.trigger != "compare":
            print_outcome(results, event.outcome.records, verbose)

    session = Session(
        project, chosen, show, trigger, jobs, max_reruns, judge_controls=control_results
    )
    outcomes = run_all(session, plans, suite)
    records = [record for outcome in outcomes for record in outcome.records]
    by_id = {record.id: record for record in (publisher.linked(records) if publisher else records)}
    firsts = [by_id[plan.id] for plan in plans]
    if as_json:
        print_json([record.summary() for record in firsts])
    elif len(firsts) > 1:
        all_green = all(record.status == "pass" for record in firsts)
        (print_total if all_green and not verbose else print_tally)(results, firsts)
    raise typer.Exit(EXIT_CODES[overall_status(firsts)])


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
    from harness.runs.baselines.reference import reference_for
    from harness.runs.masking import secrets_of
    from harness.secrets import mask_data

    def baseline_lack(plan: "RunPlan") -> str | None:
        return reference_for(plan, project).lack

    if not as_json:
        console = make_console()
        costs = [estimate(plan, project) if plan.job.gpus else None for plan in plans]
        for plan, cost in zip(plans, costs, strict=True):
            print_plan(
                console, plan, missing_requirement(plan, launcher), cost, baseline_lack(plan)
            )
        print_total(console, plans, costs, limit)
        return
    print_json(
        [
            {
                "recipe": plan.recipe.name,
                "seed": plan.seed,
                "run_dir": str(plan.run_dir),
                "command": mask_data(plan.job.command, secrets_of(plan.recipe).mask),
                "env": mask_data(plan.job.env, secrets_of(plan.recipe).mask),
                "checks": [entry.check for entry in plan.recipe.checks],
                "missing": missing_requirement(plan, launcher),
                "baseline": baseline_lack(plan),
                "gpu_hours": estimate_gpu_hours(plan, project),
            }
            for plan in plans
        ]
    )
