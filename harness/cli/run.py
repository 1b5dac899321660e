"""`converge run`."""

import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli.options import AsJson, LauncherName, Overrides, Selectors, Suite, print_json

if TYPE_CHECKING:
    from harness.launchers.base import Launcher
    from harness.runs.plan import RunPlan


def run(
    selectors: Selectors = None,
    suite: Suite = None,
    overrides: Overrides = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="A fresh one by default.")] = None,
    launcher: LauncherName = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, help="Runs at a time.")] = 1,
    max_reruns: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Extra runs to spend on suspects. 20 by default."),
    ] = None,
    trigger: Annotated[
        Literal["local", "pr", "nightly"],
        typer.Option(help="Only nightly runs enter the history."),
    ] = "local",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would run.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train recipes and judge them."""
    from check_metrics.table import make_console
    from check_metrics.verdict import EXIT_CODES
    from harness.project import Project
    from harness.runs.display import print_attempts
    from harness.runs.plan import plan_run
    from harness.runs.session import Session, make_launcher
    from harness.runs.tally import overall_status, print_tally

    project = Project()
    templates = project.catalog.select(selectors or [], suite)
    plans = [plan_run(t.overridden(overrides or []), project, seed) for t in templates]
    chosen = make_launcher(project, launcher)
    if dry_run:
        _show_plans(plans, chosen, as_json)
        return
    errors = make_console(sys.stderr)
    results = errors if as_json else make_console()
    records = {}
    session = Session(project, chosen, errors, trigger, at_once=jobs, max_reruns=max_reruns)
    with closing(session.run(plans)) as outcomes:
        for outcome in outcomes:
            print_attempts(results, outcome.records)
            records[outcome.record.id] = outcome.record
    in_order = [records[plan.id] for plan in plans]
    if as_json:
        print_json([record.summary() for record in in_order])
    elif len(in_order) > 1:
        print_tally(results, in_order)
    raise typer.Exit(EXIT_CODES[overall_status(in_order)])


def _show_plans(plans: "list[RunPlan]", launcher: "Launcher", as_json: bool) -> None:
    from check_metrics.table import make_console
    from harness.runs.dry_run import print_plan
    from harness.runs.runner import missing_requirement

    if not as_json:
        for plan in plans:
            print_plan(make_console(), plan, missing_requirement(plan, launcher))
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
            }
            for plan in plans
        ]
    )
