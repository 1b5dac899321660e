"""`converge baseline record`, `pin` and `show`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics.baseline import MIN_RUNS
from check_metrics.table import make_console
from check_metrics.verdict import EXIT_CODES, worst
from harness.cli.options import Jobs, LauncherName, OneRecipe, Suite

if TYPE_CHECKING:
    from harness.tools.baseline.renewal import Renewal

MAX_SEEDS = 200
Reason = Annotated[str | None, typer.Option(help="Why the present baseline is being replaced.")]


def record(
    selectors: Annotated[list[str] | None, typer.Argument(metavar="[NAME|GLOB|FILE]...")] = None,
    suite: Suite = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=MIN_RUNS, max=MAX_SEEDS, help="Runs in each baseline.")
    ] = 5,
    reason: Reason = None,
    launcher: LauncherName = None,
    jobs: Jobs = None,
) -> None:
    """Run recipes with several fresh seeds each, and pin the runs as their baselines."""
    from harness.execution.session import Session, make_launcher
    from harness.recipe.project import Project
    from harness.reports.terminal.progress import Progress
    from harness.tools.baseline import renewal

    project = Project()
    renewals = renewal.plan_recording(project, selectors or [], suite, seeds, reason)
    progress = Progress(make_console(sys.stderr))
    session = Session(project, make_launcher(project, launcher), progress, "baseline", jobs)
    renewal.renew(renewals, project, reason, session)
    _report(renewals)


def pin(
    recipe: OneRecipe,
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LOGS]...", help="A file or folder for each run."),
    ] = None,
    nights: Annotated[
        int | None,
        typer.Option(metavar="N", min=MIN_RUNS, help="Pin the last N trusted nightly runs."),
    ] = None,
    reason: Reason = None,
) -> None:
    """Pin runs that exist already: log folders, or stored nights."""
    from harness.recipe.project import Project
    from harness.runs.baselines.pinned import BaselineError
    from harness.tools.baseline.candidates import from_logs, from_nights
    from harness.tools.baseline.renewal import plan_pinning, renew

    if bool(logs) == bool(nights):
        raise BaselineError("Give either the logs of the runs to pin, or --nights N.")
    project = Project()
    renewal = plan_pinning(project.catalog.one(recipe), project, reason)
    plan = renewal.plan
    renewal.runs = (
        from_nights(plan, project, nights) if nights else from_logs(plan, project, logs or [])
    )
    renew([renewal], project, reason)
    _report([renewal])


def show(recipe: OneRecipe) -> None:
    """Show a recipe's pinned baseline, and how it has moved."""
    from harness.recipe.project import Project
    from harness.reports.terminal.baseline import print_baseline
    from harness.runs.baselines.pinned import BaselineError, find_pinned
    from harness.runs.plan import plan_run

    project = Project()
    pinned = find_pinned(plan_run(project.catalog.one(recipe), project), project)
    if pinned is None:
        raise BaselineError(f"{recipe} has no pinned baseline. Use `converge baseline record`.")
    print_baseline(make_console(), pinned)


def _report(renewals: "Sequence[Renewal]") -> None:
    from harness.reports.terminal.baseline import print_renewal

    for renewal in renewals:
        print_renewal(make_console(), make_console(sys.stderr), renewal)
    raise typer.Exit(EXIT_CODES[worst(renewal.status for renewal in renewals)])
