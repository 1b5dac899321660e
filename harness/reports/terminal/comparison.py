"""A comparison, for the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding

from check_metrics.english import counted
from check_metrics.table import plain, plain_table, say
from harness.reports import comparison_wording as words
from harness.reports.cost_wording import COST_HEADINGS, PACKAGE_HEADINGS, cost_rows, package_rows
from harness.reports.terminal.tally import print_line
from harness.runs.comparison import Comparison

ROWS_SHOWN = 6
FILES_SHOWN = 10


def print_comparison(console: Console, comparison: Comparison, verbose: bool = False) -> None:
    """A pass is brief: the sides, and what it did not see."""
    is_plain = comparison.finding in ("identical", "rounding") and comparison.status == "pass"
    most = None if verbose else ROWS_SHOWN
    headline = f"{words.headline(comparison)} ({counted(comparison.runs, 'run')})"
    print_line(console, comparison, comparison.recipe, headline, style="")
    for sentence in words.what_moved(comparison):
        say(console, f"  {sentence}")
    say(console, f"  {words.sides_text(comparison)}", "dim")
    _print_table(console, words.SAVED_HEADINGS, map(words.saved_row, comparison.saved[:most]))
    if verbose or not is_plain:
        _print_table(
            console, words.move_headings(comparison), map(words.move_row, comparison.moves[:most])
        )
        if (more := len(comparison.metrics) - len(comparison.moves[:most])) and comparison.moves:
            say(console, f"  {counted(more, 'more metric')} moved. -v lists them.", "dim")
    if verbose or comparison.cost.fails:
        _print_table(console, COST_HEADINGS, cost_rows(comparison))
    if verbose:
        _print_table(console, PACKAGE_HEADINGS, package_rows(comparison))
    if comparison.seeds_say:
        say(console, f"  {comparison.seeds_say}")
        _print_table(
            console, words.SEED_HEADINGS, map(words.seed_row, comparison.differences[:most])
        )
    for remark in (*words.remarks(comparison), *words.unseen(comparison)):
        say(console, f"  {remark}", "dim")
    if comparison.not_executed:
        say(console, f"  {words.coverage_summary(comparison)}", "yellow")
        files = list(comparison.not_executed.items())
        for name, lines in files[: None if verbose else FILES_SHOWN]:
            say(console, f"    {name}: {words.line_ranges(lines)}")
        if len(files) > FILES_SHOWN and not verbose:
            say(console, f"    and {counted(len(files) - FILES_SHOWN, 'more file')}", "dim")
    for problem in comparison.problems:
        say(console, f"  {problem}", "yellow")
    for line in comparison.log_tail:
        say(console, f"    {line}", "dim")
    if advice := words.next_step(comparison):
        say(console, f"  {advice}", "dim")
    if (verbose or not is_plain) and not comparison.same_sides:
        say(console, f"  Reproduce: {comparison.reproduce}")


def _print_table(console: Console, headings: Sequence[str], rows: Iterable[list[str]]) -> None:
    table = plain_table(*headings)
    for row in rows:
        table.add_row(*map(plain, row))
    if table.rows:
        console.print(Padding.indent(table, 2))
