"""A verdict as a table for the terminal."""

import re
from typing import IO

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from check_metrics.verdict import CheckResult, Reading, Status, Verdict

STYLES: dict[Status, str] = {
    "pass": "bold green",
    "fail": "bold red",
    "incomplete": "bold yellow",
    "suspect": "bold magenta",
}
# Log viewers scroll sideways, so a check stays on one line there and can be searched for.
LOG_WIDTH = 200
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str, style: str = "") -> Text:
    """Users' text, shown as it is: no markup, and no control characters for the terminal."""
    return Text(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], text), style=style)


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
    if verdict.checks:
        console.print(_table(verdict.checks))
    for note in verdict.notes:
        console.print(plain(f"Note: {note}", "dim"), soft_wrap=True)
    for problem in verdict.problems:
        console.print(plain(problem, "yellow"), soft_wrap=True)
    gating = [result for result in verdict.checks if not result.advisory]
    held = sum(result.status == "pass" for result in gating)
    tally = f": {held} of {len(gating)} check{'' if len(gating) == 1 else 's'} held"
    caveat = ", but the run lacks evidence." if verdict.problems and held else "."
    console.print(Text.assemble(status_label(verdict.status), tally, caveat))


def _table(results: tuple[CheckResult, ...]) -> Table:
    table = plain_table("Status", "Check")
    for heading in ("Value", "Margin", "Steps", "Points"):
        table.add_column(heading, justify="right", overflow="fold")
    for result in results:
        table.add_row(
            Text(f"{result.status}\n(advisory)", "dim")
            if result.advisory
            else status_label(result.status),
            Group(plain(result.check), *([plain(result.message, "dim")] if result.message else [])),
            "-" if result.value is None else f"{result.value:.6g}",
            "-" if result.margin is None else f"{result.margin:+.3g}",
            "\n".join(map(_steps, result.readings)) or "-",
            "\n".join(str(reading.points) for reading in result.readings) or "-",
        )
    return table


def _steps(reading: Reading) -> str:
    if reading.first_step == reading.last_step:
        return "-" if reading.first_step is None else str(reading.first_step)
    return f"{reading.first_step}-{reading.last_step}"
