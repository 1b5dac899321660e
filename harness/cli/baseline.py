"""`converge baseline record`, `pin` and `show`."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics import History, load
from check_metrics.baseline import MIN_RUNS
from check_metrics.table import make_console, say
from check_metrics.verdict import EXIT_CODES
from harness.cli.options import Jobs, LauncherName, OneRecipe

if TYPE_CHECKING:
    from harness.recipe.project import Project
    from harness.runs.plan import RunPlan

MAX_SEEDS = 200
Reason = Annotated[str | None, typer.Option(help="Why the present baseline is being replaced.")]


def record(
    recipe: OneRecipe,
    seeds: Annotated[int, typer.Option(metavar="N", min=MIN_RUNS, max=MAX_SEEDS)] = 5,
    reason: Reason = None,
    launcher: LauncherName = None,
    jobs: Jobs = None,
) -> None:
    """Run a recipe with several fresh seeds, and pin the runs as its baseline."""
    from harness.execution.session import Session, make_launcher
    from harness.recipe.layers import shown
    from harness.reports.terminal.progress import Progress
    from harness.reports.terminal.run import print_attempts
    from harness.runs.plan import plan_run

    project, plan = _planned(recipe, reason)
    plans = [plan_run(plan.template, project) for _ in range(seeds)]
    console = make_console(sys.stderr)
    session = Session(
        project, make_launcher(project, launcher), Progress(console), "baseline", jobs
    )
    runs, records = {}, []
    with closing(session.run(plans)) as outcomes:
        for outcome in outcomes:
            if not outcome.record.whole:
                # The other seeds are not pinned without it: that would hide how the recipe ends.
                print_attempts(console, outcome.records)
                console.print("A seed did not finish, so no baseline was written.")
                raise typer.Exit(EXIT_CODES["incomplete"])
            records.append(outcome.record)
            runs[shown(Path(outcome.record.run_dir))] = outcome.histories[0]
    _pin(plan, project, runs, [record.seed for record in records], records[0].commit, reason)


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
    from harness.runs.baselines.nights import comparable_nights, trusted
    from harness.runs.baselines.pinned import BaselineError
    from harness.runs.store import open_store

    if bool(logs) == bool(nights):
        raise BaselineError("Give either the logs of the runs to pin, or --nights N.")
    project, plan = _planned(recipe, reason)
    if nights:
        store = open_store(project)
        found = trusted(comparable_nights(plan, project, store), nights)
        if len(found) < nights:
            raise BaselineError(
                f"The store has {len(found)} trusted nightly runs of the recipe as it is now, not "
                f"{nights}. Ask for fewer, or use `converge baseline record`."
            )
        runs = {f"run {night.id[:8]}": store.history(night.id) for night in found}
        _pin(plan, project, runs, [night.seed for night in found], found[0].commit, reason)
        return
    paths = list({path.resolve(): path for path in logs or []}.values())
    if len(paths) < MIN_RUNS:
        raise BaselineError(
            f"A baseline takes {MIN_RUNS} different runs or more, not {len(paths)}."
        )
    for path in paths:
        _refuse_planted(path)
    runs = {str(path): load(path, step_key=plan.recipe.step_key) for path in paths}
    _pin(plan, project, runs, [None] * len(runs), None, reason)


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


def _planned(recipe: str, reason: str | None) -> "tuple[Project, RunPlan]":
    from harness.recipe.project import Project
    from harness.runs.baselines.pinned import BaselineError, require_reason
    from harness.runs.plan import plan_run

    project = Project()
    plan = plan_run(project.catalog.one(recipe), project)
    if plan.recipe.baseline.nights:
        raise BaselineError(
            f"{plan.recipe.name} gates on its last {plan.recipe.baseline.nights} nights, so a "
            "pinned baseline would go unused. Remove baseline.nights from the recipe first."
        )
    require_reason(plan, project, reason)
    return project, plan


def _refuse_planted(logs: Path) -> None:
    from harness.runs.baselines.pinned import BaselineError
    from harness.runs.folder import record_around

    if (record := record_around(logs)) and record.trigger == "audit":
        raise BaselineError(f"{logs} is a run of an audit, which plants faults. Leave it out.")


def _pin(
    plan: "RunPlan",
    project: "Project",
    runs: Mapping[str, History],
    seeds: Sequence[int | None],
    commit: str | None,
    reason: str | None,
) -> None:
    from harness.reports.terminal.baseline import print_baseline
    from harness.runs.baselines import pinned
    from harness.tools.baseline.health import examine

    health, errors = examine(plan, runs), make_console(sys.stderr)
    for line in dict.fromkeys(health.warnings + health.faults):
        say(errors, line, "yellow")
    if health.faults:
        errors.print("These runs are not all healthy, so no baseline was written.")
        raise typer.Exit(EXIT_CODES[health.status])
    written = pinned.pin(plan, project, list(runs.values()), seeds, commit, reason)
    print_baseline(make_console(), written)
