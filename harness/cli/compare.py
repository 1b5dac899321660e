"""`converge compare`."""

import sys
from typing import Annotated, Literal

import typer

from harness.cli.options import AsJson, Jobs, LauncherName, Suite, Verbose, print_json
from harness.tools.bisect.defaults import DEFAULT_SETUP_TIMEOUT


def compare(
    selectors: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME|GLOB|FILE]...",
            help="Recipes. By default, the cheapest that are known to run the changed files.",
        ),
    ] = None,
    suite: Suite = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="The base is where the head left this. By default origin's main branch, or yours.",
        ),
    ] = None,
    accepted: Annotated[
        bool,
        typer.Option("--accepted", help="The base is the commit that `converge accept` named."),
    ] = False,
    head: Annotated[
        str | None, typer.Option(metavar="REF", help="A commit, in place of the working tree.")
    ] = None,
    base_overrides: Annotated[
        list[str] | None,
        typer.Option("--base-set", metavar="K=V", help="Override a recipe key on the base."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="K=V", help="Override a recipe key on the head."),
    ] = None,
    base_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="An interpreter for the base, in place of the recipe's."),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="An interpreter for the head, in place of the recipe's."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Steps to compare. 12 by default.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The recipe's seed, or else 1, by default.")
    ] = None,
    expect: Annotated[
        Literal["same", "no-worse"] | None,
        typer.Option(help="With no-worse, paired seeds judge a change. By default, same."),
    ] = None,
    require_coverage: Annotated[
        bool,
        typer.Option("--require-coverage", help="Be incomplete if a changed line never ran."),
    ] = False,
    allow_untested: Annotated[
        bool,
        typer.Option("--allow-untested", help="Pass even if none of the changed code ran."),
    ] = False,
    no_cost: Annotated[
        bool, typer.Option("--no-cost", help="Do not compare time and memory.")
    ] = False,
    max_pairs: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="The most paired seeds. Half of max_reruns by default."
        ),
    ] = None,
    margin: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="How much worse still counts as no worse, in the metric's units."
        ),
    ] = None,
    setup: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="Run this once in each side's copy, to build or install it."
        ),
    ] = None,
    setup_timeout: Annotated[
        str, typer.Option(metavar="TIME", help="How long --setup may take.")
    ] = DEFAULT_SETUP_TIMEOUT,
    launcher: LauncherName = None,
    jobs: Jobs = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
) -> None:
    """Say whether a change alters training, from a few steps of both sides at one seed."""
    from check_metrics.table import make_console, say
    from check_metrics.verdict import EXIT_CODES
    from harness.execution.session import Session, make_launcher
    from harness.execution.trees import Setup
    from harness.judge.verdicts import overall_status
    from harness.recipe.overrides import Override
    from harness.recipe.project import Project
    from harness.reports.comparison_page import write_lone_page
    from harness.reports.terminal.comparison import print_comparison
    from harness.reports.terminal.progress import Progress
    from harness.reports.terminal.tally import print_total
    from harness.runs.comparison import Comparison
    from harness.tools.compare.comparing import compare_recipes
    from harness.tools.compare.request import Request, interpreter

    request = Request(
        base,
        head,
        tuple(map(Override.parse, base_overrides or [])),
        tuple(map(Override.parse, overrides or [])),
        steps,
        seed,
        expect,
        require_coverage,
        None if setup is None else Setup.parse(setup, setup_timeout),
        max_pairs,
        margin,
        accepted,
        allow_untested,
        base_python=interpreter(base_python),
        python=interpreter(python),
        cost=not no_cost,
    )
    project, errors = Project(), make_console(sys.stderr)
    results = errors if as_json else make_console()
    session = Session(project, make_launcher(project, launcher), Progress(errors), "compare", jobs)

    def show(comparison: Comparison) -> None:
        print_comparison(results, comparison, verbose)
        if page := write_lone_page(comparison, project.home / "report"):
            say(results, f"  Page: {page}", "dim")

    comparisons = compare_recipes(session, selectors or [], suite, request, show)
    if as_json:
        print_json([comparison.summary() for comparison in comparisons])
    elif len(comparisons) > 1:
        print_total(results, comparisons)
    raise typer.Exit(EXIT_CODES[overall_status(comparisons)])
