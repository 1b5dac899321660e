"""`converge nightly here`, `plan`, `run`, `collect` and `with-store`."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics.table import make_console, plain, plain_table, say
from check_metrics.verdict import EXIT_CODES, worst

if TYPE_CHECKING:
    from harness.ci.nightly.plan import Plan

PlanFolder = Annotated[Path, typer.Argument(metavar="PLAN", help="The plan's folder.")]
Results = Annotated[
    Path, typer.Argument(metavar="RESULTS", help="The folder of all jobs' results.")
]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]
Summary = Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown.")]
Wandb = Annotated[
    str | None, typer.Option(metavar="[ENTITY/]PROJECT", help="Publish the judged runs to W&B.")
]


def here(
    suite: Annotated[str, typer.Option(metavar="S", help="The suite to run.")] = "nightly",
    junit: Junit = None,
    summary: Summary = None,
    wandb: Wandb = None,
) -> None:
    """Plan, run and collect a whole night on this machine."""
    from datetime import UTC, datetime

    from harness.ci.nightly import store_branch
    from harness.ci.nightly.job import run_job
    from harness.ci.nightly.plan import write_plan
    from harness.ci.nightly.planning import plan_night
    from harness.recipe.project import Project
    from harness.recipe.site.runners import THIS_MACHINE
    from harness.reports.terminal.progress import Progress

    project = Project()
    project.site = project.site.model_copy(update={"runners": [THIS_MACHINE]})
    folder = project.home / "nights" / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    made = store_branch.with_store(project, lambda kept: plan_night(kept, suite, folder))
    write_plan(made, folder)
    _print_plan(made)
    progress = Progress(make_console(sys.stderr))
    try:
        for job in made.jobs:
            run_job(made, job, folder, folder, project, progress)
    except BaseException:
        # What did run is stored, and the rest is known to be missing.
        with suppress(typer.Exit):
            collect(folder, folder, junit, summary)
        raise
    collect(folder, folder, junit, summary, wandb)


def plan(
    suite: Annotated[str, typer.Option(metavar="S", help="The suite to run.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the plan to.")],
) -> None:
    """Give each recipe of a suite a runner, within the suite's budget."""
    from harness.ci.nightly import store_branch
    from harness.ci.nightly.plan import write_plan
    from harness.ci.nightly.planning import plan_night
    from harness.recipe.project import Project

    project = Project()
    made = store_branch.with_store(project, lambda kept: plan_night(kept, suite, out))
    write_plan(made, out)
    _print_plan(made)


def run(
    folder: PlanFolder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to put results in.")],
    job: Annotated[int | None, typer.Option(metavar="N", help="Every job by default.")] = None,
    upload: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Copy the results and masked logs here, for CI to upload."
        ),
    ] = None,
) -> None:
    """Run a plan's jobs. This needs no access to the store."""
    from harness.ci.nightly.job import run_job
    from harness.ci.nightly.plan import NightlyError, read_plan
    from harness.recipe.project import Project
    from harness.reports.terminal.progress import Progress

    project, planned = Project(), read_plan(folder)
    planned.require_checkout(project)
    jobs = [found for found in planned.jobs if job in (None, found.number)]
    if job is not None and not jobs:
        raise NightlyError(f"There is no job {job}. The plan has {len(planned.jobs)}, from 1.")
    progress = Progress(make_console(sys.stderr))
    statuses = [run_job(planned, found, folder, out, project, progress, upload) for found in jobs]
    raise typer.Exit(EXIT_CODES[worst(statuses)])


def collect(
    folder: PlanFolder,
    results: Results,
    junit: Junit = None,
    summary: Summary = None,
    wandb: Wandb = None,
) -> None:
    """Judge and store a plan's results. A test that did not report is incomplete."""
    from harness.ci.github.job_endings import endings_in_this_workflow
    from harness.ci.nightly import store_branch
    from harness.ci.nightly.collect import collect as load
    from harness.ci.nightly.judging import Judged
    from harness.ci.nightly.junit import junit_xml
    from harness.ci.nightly.plan import read_plan, write_file
    from harness.ci.nightly.publishing import published
    from harness.ci.nightly.summary import job_summary
    from harness.judge.verdicts import overall_status
    from harness.recipe.project import Project
    from harness.reports.recipe_notes import notes_of
    from harness.reports.terminal.tally import print_tally
    from harness.reports.triage import Triage, triage
    from harness.runs.store import open_store

    project, planned = Project(), read_plan(folder)
    planned.require_checkout(project)

    endings = endings_in_this_workflow(planned)

    def work(kept: Project) -> tuple[list[Judged], Triage]:
        store = open_store(kept)
        judged = load(planned, folder, results, project, store, endings)
        return judged, triage(store, planned.branch, notes_of(project, planned.branch))

    judged, sorted_night = store_branch.with_store(project, work)
    judged = published(judged, project, wandb)
    records = [one.record for one in judged]
    print_tally(make_console(), records, [one.reason for one in judged])
    if junit:
        write_file(junit, junit_xml(planned, judged))
    if summary:
        write_file(summary, job_summary(planned, judged, sorted_night))
    raise typer.Exit(EXIT_CODES[overall_status(records)])


def with_store(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="As in: history")],
) -> None:
    """Run another converge command on the store that CONVERGE_STORE_BRANCH names."""
    from harness.ci.nightly import store_branch
    from harness.recipe.project import Project

    command = [sys.executable, "-P", "-m", "harness", *words]

    def work(kept: Project) -> int:
        store = {"CONVERGE_STORE": kept.store_override} if kept.store_override else {}
        return subprocess.call(command, env=os.environ | store)

    raise typer.Exit(store_branch.with_store(Project(), work))


def _print_plan(made: "Plan") -> None:
    from harness.durations import format_duration

    console, table = make_console(), plain_table("Job", "Recipe", "Runner", "About", "GPU-hours")
    for job in made.jobs:
        for entry in (made.entries[number] for number in job.entries):
            table.add_row(
                str(job.number),
                plain(entry.recipe),
                job.runner,
                "unknown" if entry.seconds is None else format_duration(entry.seconds),
                "unknown" if entry.gpu_hours is None else f"{entry.gpu_hours:.3g}",
            )
    if made.jobs:
        console.print(table)
    for entry in made.entries:
        if entry.left_out:
            line = f"{entry.recipe} will not run, and so will be red. {entry.left_out.reason}"
            say(console, line, "yellow")
    for warning in made.warnings:
        say(console, warning, "yellow")
