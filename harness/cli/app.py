"""Puts the subcommands together, and turns errors and signals into exit statuses."""

import signal
import sys

import typer

from check_metrics.errors import ConvergeError
from check_metrics.table import plain
from check_metrics.verdict import EXIT_INVALID
from harness.cli.dump import dump
from harness.cli.list_recipes import list_recipes
from harness.cli.run import run

app = typer.Typer(
    help="Does this commit still train as well as it should?",
    epilog="Exit status: 0 pass, 1 fail, 2 invalid call, 3 incomplete, 4 suspect.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command("list")(list_recipes)
app.command()(dump)


def main() -> None:
    # A cancelled CI job cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="converge")
    except ConvergeError as error:
        print(plain(f"converge: {error}"), file=sys.stderr)
        sys.exit(EXIT_INVALID)
