"""`converge bisect`."""

import json
import sys
from typing import Annotated

import typer

from harness.cli.options import AsJson, LauncherName, OneRecipe, Overrides, print_json
from harness.tools.bisect.defaults import (
    DEFAULT_CONFIDENCE,
    DEFAULT_MAX_RUNS,
    DEFAULT_SETUP_TIMEOUT,
)


def bisect(
    recipe: OneRecipe,
    good: Annotated[str, typer.Option(metavar="REF", help="A commit that trains well.")],
    bad: Annotated[str, typer.Option(metavar="REF", help="A later one that does not.")],
    check: Annotated[
        str | None,
        typer.Option(metavar="N|CHECK", help="Follow this check. By default, the one that moved."),
    ] = None,
    metric: Annotated[str | None, typer.Option(metavar="M", help="Follow this metric.")] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="Steps of each short run, 12 by default. 0 uses only seeds."
        ),
    ] = None,
    setup: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Run once in a copy of each commit, with no shell."),
    ] = None,
    setup_timeout: Annotated[
        str, typer.Option(metavar="TIME", help="The longest that it may take.")
    ] = DEFAULT_SETUP_TIMEOUT,
    overrides: Overrides = None,
    launcher: LauncherName = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Runs at a time. By default, what wastes few."),
    ] = None,
    confidence: Annotated[
        float, typer.Option(metavar="P", help="The probability at which a culprit is named.")
    ] = DEFAULT_CONFIDENCE,
    max_runs: Annotated[
        int, typer.Option(metavar="N", min=0, help="Stop after this many, the ends included.")
    ] = DEFAULT_MAX_RUNS,
    max_gpu_hours: Annotated[
        float | None, typer.Option(metavar="H", help="Start no run that would go over this.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start again, and do not resume.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only quote the cost.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find the commit that made a recipe train worse.

    Short runs at one seed find the commits that change training. Seeds then say which did harm.

    Exit status: 0 culprit found, 1 no regression between the ends, 2 invalid call, 3 undecided.
    """
    from check_metrics.table import make_console, plain
    from harness.execution.session import make_launcher
    from harness.execution.trees import Setup
    from harness.recipe.project import Project
    from harness.reports.terminal import bisect as display
    from harness.reports.terminal.progress import Progress
    from harness.tools.bisect.bisection import Bisection
    from harness.tools.bisect.question import ask
    from harness.tools.bisect.spending import Account, Limits, quote_for

    project = Project()
    limits = Limits(max_runs, max_gpu_hours, confidence, jobs)
    template = project.catalog.one(recipe).overridden(overrides or [])
    preparation = None if setup is None else Setup.parse(setup, setup_timeout)
    chosen = make_launcher(project, launcher)
    question = ask(project, chosen, template, (good, bad), check, metric, preparation, steps)
    quote = quote_for(question)
    limits.require_enforceable(quote)
    errors = make_console(sys.stderr)
    if dry_run:
        account = Account() if fresh else Account.read(question.folder)
        display.print_quote(errors if as_json else make_console(), question, quote, limits, account)
        if as_json:
            print_json(display.quote_as_json(question, quote, limits, account))
        return
    question.require_runnable()
    with question.cache.held("bisection"):
        if fresh:
            question.cache.clear()
        account = Account() if fresh else Account.read(question.folder)
        display.print_quote(errors, question, quote, limits, account)
        try:
            printer = display.SearchPrinter(errors, question)
            result = Bisection(question, account, quote, limits, Progress(errors), printer).run()
        except KeyboardInterrupt:
            again = "Repeat the call" + " without --fresh" * fresh
            errors.print(plain(f"Interrupted. {again} to go on from here.", "yellow"))
            raise
    display.print_result(errors if as_json else make_console(), question, result)
    if as_json:
        print_json(json.loads(result.model_dump_json()))  # by way of text, which spells NaN
    raise typer.Exit(result.exit_status)
