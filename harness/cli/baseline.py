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
    from harness.tools.baseline.making import Recording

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
    from harness.tools.baseline import making

    project = Project()
    plans = making.plans_to_record(project, selectors or [], suite, reason)
    progress = Progress(make_console(sys.stderr))
    session = Session(project, make_launcher(project, launcher), progress, "baseline", jobs)
    _report(making.record(session, plans, seeds, reason))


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
    from harness.tools.baseline import making

    if bool(logs) == bool(nights):
        raise BaselineError("Give either the logs of the runs to pin, or --nights N.")
    project = Project()
    plan = making.plan_for_pinning(project.catalog.one(recipe), project, reason)
    if nights:
        runs = making.from_nights(plan, project, nights)
    else:
        runs = making.from_logs(plan, project, logs or [])
    _report([making.pin_if_healthy(plan, project, runs, reason)])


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


def _report(recordings: "Sequence[Recording]") -> None:
    from harness.reports.terminal.baseline import print_recording

    for recording in recordings:
        print_recording(make_console(), make_console(sys.stderr), recording)
    raise typer.Exit(EXIT_CODES[worst(recording.status for recording in recordings)])
