"""`converge verify`."""

import sys
from typing import Annotated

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


def verify(
    selectors: Selectors = None,
    suite: Suite = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            "--feature", metavar="GLOB", help="Only these features. `plain` is none, a+b is both."
        ),
    ] = None,
    controls: Annotated[
        list[str] | None,
        typer.Option("--control", metavar="GLOB", help="Only these controls. `effect` is none."),
    ] = None,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="Also run every two features together, in few rows.")
    ] = False,
    commit: Annotated[
        str | None, typer.Option(metavar="REF", help="A commit, in place of the working tree.")
    ] = None,
    overrides: Overrides = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=2, help="Steps in each cell. 4 by default.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The recipe's seed, or else 1, by default.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells and their cost, and run nothing.")
    ] = False,
    launcher: LauncherName = None,
    jobs: Jobs = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Find bugs that have no good commit, by running every control under every feature."""
    from check_metrics.table import make_console
    from check_metrics.verdict import EXIT_CODES
    from harness.execution.events import Event, Notice
    from harness.execution.session import Session, make_launcher
    from harness.judge.verdicts import overall_status
    from harness.recipe.overrides import Override
    from harness.recipe.project import Project
    from harness.reports.terminal.progress import Progress
    from harness.reports.terminal.tally import print_total
    from harness.reports.terminal.verification import print_preview, print_verification
    from harness.tools.verify.verifying import VerifyRequest, preview, verify_recipes

    changes = tuple(map(Override.parse, overrides or []))
    request = VerifyRequest(features or (), controls or (), pairs, commit, changes, steps, seed)
    project, errors = Project(), make_console(sys.stderr)
    results, progress = errors if as_json else make_console(), Progress(errors)

    def listen(event: Event) -> None:
        """Hundreds of short runs would each print their folder."""
        if isinstance(event, Notice):
            progress(event)

    session = Session(project, make_launcher(project, launcher), listen, "compare", jobs)
    if dry_run:
        previews = preview(session, project.catalog.select(selectors or [], suite), request)
        for one in previews:
            print_preview(results, one, verbose)
        if as_json:
            print_json([one.summary() for one in previews])
        return
    verifications = verify_recipes(
        session,
        selectors or [],
        suite,
        request,
        lambda one: print_verification(results, one, verbose),
    )
    if as_json:
        print_json([verification.summary() for verification in verifications])
    elif len(verifications) > 1:
        print_total(results, verifications)
    raise typer.Exit(EXIT_CODES[overall_status(verifications)])
