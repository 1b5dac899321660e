"""Puts the subcommands together, and turns errors and signals into exit statuses."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from check_metrics.exits import exit_status_of
from check_metrics.terminal import tolerate_any_locale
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
from harness.cli.verify import verify

# How `--help` lists the commands.
_TASKS = {
    "Judge a change or a commit": ("compare", "verify", "run"),
    "Write recipes": ("init", "list", "lint", "doctor", "audit", "dump", "import", "schema"),
    "Look into a red run": ("explain", "bisect", "accept"),
    "Follow runs over time": ("report", "history", "drift", "publish"),
    "Keep baselines and stored runs": ("baseline", "backfill", "store", "prune"),
    "Run in CI": ("nightly", "notify", "github"),
}


class _CommandsByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in _TASKS.items():
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(limit=200))
                for name in names
            ]
            with formatter.section(task):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_CommandsByTask,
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
app.command()(verify)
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
    [nightly.here, nightly.plan, nightly.run, nightly.collect, nightly.with_store],
)
_add_group("github", "The steps of the pull request bot.", [github.start, github.reply])


def main() -> None:
    tolerate_any_locale()
    # A cancelled CI job cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(exit_status_of("converge", lambda: app(prog_name="converge")))
