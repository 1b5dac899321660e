"""`converge accept`."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics import ConvergeError
from check_metrics.baseline import MIN_RUNS
from harness.cli.baseline import MAX_SEEDS
from harness.cli.options import AsJson, Jobs, LauncherName, Selectors, Suite, print_json

if TYPE_CHECKING:
    from harness.tools.baseline.renewal import Renewal


def accept(
    selectors: Selectors = None,
    suite: Suite = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why training changed. Required to write.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what moved, and what accepting would cost.")
    ] = False,
    seeds: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=MIN_RUNS, max=MAX_SEEDS, help="Runs in each baseline. As many as now."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Also reuse the runs of this commit and later ones."),
    ] = None,
    launcher: LauncherName = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Accept an intended change: renew the baselines, and record the commit.

    It reuses the stored runs of the present code, and launches only those that are lacking. If it
    is interrupted, run it again. It prints a summary in Markdown, for the pull request.
    """
    from check_metrics.table import make_console
    from check_metrics.verdict import EXIT_CODES, worst
    from harness.execution.session import Session, make_launcher
    from harness.recipe.project import Project
    from harness.reports.markdown.acceptance import acceptance_summary
    from harness.reports.terminal.progress import Progress
    from harness.reports.terminal.run import print_attempts
    from harness.tools.baseline.renewal import plan_acceptance, renew

    if not (dry_run or (reason or "").strip()):
        raise ConvergeError("Say with --reason why training changed. It is kept for reviewers.")
    project, errors = Project(), make_console(sys.stderr)
    templates = project.catalog.select(selectors or [], suite)
    session = Session(project, make_launcher(project, launcher), Progress(errors), "baseline", jobs)
    changes = plan_acceptance(templates, project, seeds, since)
    if not dry_run:
        renew(changes, project, reason, session)
    for change in changes:
        if change.broken:
            print_attempts(errors, change.broken.records)
    if as_json:
        print_json(list(map(_as_json, changes)))
    else:
        print(acceptance_summary(changes, reason, dry_run))
    raise typer.Exit(EXIT_CODES[worst(change.status for change in changes)])


def _as_json(change: "Renewal") -> dict[str, object]:
    each = change.each_costs
    return {
        "recipe": change.plan.recipe.name,
        "status": change.status,
        "action": change.action,
        "commit": change.commit,
        "reused": change.reused,
        "fresh": change.to_launch,
        "gpu_hours": change.to_launch and each and change.to_launch * each.gpu_hours,
        "moves": list(map(asdict, change.moves)),
        "problems": change.problems,
        "written": list(map(str, change.written)),
    }
