"""Verdicts, tables and users' text on a Rich console."""

from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from check_metrics.terminal import LOG_WIDTH, STYLES, escaped, verdict_lines
from check_metrics.verdict import Status, Verdict


def plain(text: str, style: str = "") -> Text:
    """Users' text, shown as it is: no markup, and no control characters for the terminal."""
    return Text(escaped(text), style=style)


def say(console: Console, text: str, style: str = "") -> None:
    """Prints a line of plain text, and leaves wrapping it to the terminal."""
    console.print(plain(text, style), soft_wrap=True)


def make_console(file: IO[str] | None = None, width: int | None = None) -> Console:
    console = Console(file=file, width=width, highlight=False, markup=False, emoji=False)
    if width is None and not console.is_terminal:
        console.width = LOG_WIDTH
    return console


def plain_table(*headings: str) -> Table:
    """A table whose cells wrap, and are never cut short."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def status_label(status: Status) -> Text:
    return Text(status.upper(), style=STYLES[status])


def print_verdict(console: Console, verdict: Verdict) -> None:
    for line in verdict_lines(verdict, console.width):
        console.print(Text.assemble(*line), soft_wrap=True)
