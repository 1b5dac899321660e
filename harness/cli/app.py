"""Puts the subcommands together, and turns errors and signals into exit statuses."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from check_metrics.errors import ConvergeError
from check_metrics.table import plain, tolerate_any_locale
from check_metrics.verdict import EXIT_CODES, EXIT_INVALID
from harness.cli import advice, baseline, github, nightly, store
from harness.cli.accept import accept
from harness.cli.audit import audit
from harness.cli.backfill import backfill
from harness.cli.bisect import bisect
from harness.cli.compare import compare
from harness.cli.doctor import doctor
from harness.cli.drift import drift
from harness.cli.dump import dump
from harness.cli.explain import explain
from harness.cli.history import history
from harness.cli.import_recipes import import_recipes
from harness.cli.init import init
from harness.cli.lint import lint
from harness.cli.list_recipes import list_recipes
from harness.cli.notify import notify
from harness.cli.prune import prune
from harness.cli.publish import publish
from harness.cli.report import report
from harness.cli.run import run
from harness.cli.schema import schema

app = typer.Typer(
    help="Did this change alter training? Does this commit still train as well as it should?",
    epilog="Exit status: 0 pass, 1 fail, 2 invalid call, 3 incomplete, 4 suspect.",
    no_args_is_help=True,
    add_completion=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


# Commands that start runs do the same as they begin.
_READ_PAST_RUNS = {"history", "report", "explain", "drift", "store", "prune", "bisect", "baseline"}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"converge {version('convergence-harness')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    if context.invoked_subcommand in _READ_PAST_RUNS:
        from harness.recipe.project import Project

        if any((project := Project()).home.glob("jobs/*/*.json")):
            from harness.execution.recovery import recover

            recover(project)


def _add_group(name: str, summary: str, commands: list[Callable[..., None]]) -> None:
    group = typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)
    for command in commands:
        group.command()(command)
    app.add_typer(group, name=name)


app.command()(init)
app.command()(run)
app.command()(compare)
app.command()(accept)
app.command("list")(list_recipes)
app.command()(lint)
app.command()(doctor)
app.command()(schema)
app.command("import")(import_recipes)
app.command()(dump)
app.command()(history)
app.command()(backfill)
app.command()(report)
app.command()(publish)
app.command()(notify)
app.command()(prune)
app.command()(explain)
app.command()(drift)
app.command()(bisect)
app.command()(audit)
_add_group(
    "baseline",
    "Record and use the healthy runs that a recipe is judged against.",
    [baseline.record, baseline.pin, baseline.show, advice.suggest, advice.backtest],
)
_add_group("store", "Look after the stored runs.", [store.load, store.distrust, store.trust])
_add_group(
    "nightly",
    "Plan a suite, run its jobs, and collect the results.",
    [nightly.plan, nightly.run, nightly.collect, nightly.with_store],
)
_add_group("github", "The steps of the pull request bot.", [github.start, github.reply])


def main() -> None:
    tolerate_any_locale()
    # A cancelled CI job cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="converge")
    except ConvergeError as error:
        print(plain(f"converge: {error}"), file=sys.stderr)
        from harness.launchers.cluster import ClusterUnreachable

        # The call was sound, and its jobs may still be running.
        is_unfinished = isinstance(error, ClusterUnreachable)
        sys.exit(EXIT_CODES["incomplete"] if is_unfinished else EXIT_INVALID)
