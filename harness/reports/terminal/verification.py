"""A verification, for the terminal."""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from check_metrics.english import counted, some
from check_metrics.table import plain, plain_table, say, status_label
from check_metrics.terminal import STYLES
from harness.durations import format_duration
from harness.execution.cost import format_gpu_hours
from harness.reports import verification_wording as words
from harness.reports.terminal.tally import print_line
from harness.runs.verification import EFFECT, Cell, Preview, Verification

CAUSES_SHOWN = 12
LOG_LINES_SHOWN = 3
_MARKS = {"pass": "+", "waived": "w", "fail": "F", "incomplete": "?", "suspect": "~"}


def print_verification(console: Console, verification: Verification, verbose: bool = False) -> None:
    headline = f"{words.headline(verification)} ({counted(verification.runs, 'run')})"
    print_line(console, verification, verification.recipe, headline, style="")
    for problem in verification.problems:
        say(console, f"  {problem}", "yellow")
    if verbose and verification.cells:
        _print_grid(console, verification)
    causes = verification.causes[: None if verbose else CAUSES_SHOWN]
    for cause in causes:
        console.print()
        title = Text.assemble("  ", status_label(cause.status), " ", plain(cause.summary))
        console.print(title, soft_wrap=True)
        say(console, f"    {words.extent(cause)}", "dim")
        for line in words.account(cause.example):
            if line != cause.summary:
                say(console, f"    {line}")
        for line in cause.example.log_tail[None if verbose else -LOG_LINES_SHOWN :]:
            say(console, f"      {line}", "dim")
        say(console, f"    Repeat it: {cause.example.reproduce}")
    if more := len(verification.causes) - len(causes):
        say(console, f"  {counted(more, 'more cause')}. -v lists them.", "dim")
    if causes:
        console.print()
    for remark in words.remarks(verification):
        say(console, f"  {remark}", "dim")
    _print_uncovered(console, verification.uncovered, verbose)


def print_preview(console: Console, preview: Preview, verbose: bool = False) -> None:
    if preview.problems:
        say(console, f"{preview.recipe}: nothing would run. {' '.join(preview.problems)}", "yellow")
        return
    cost = [f"{counted(len(preview.cells), 'cell')} in {counted(preview.runs, 'short run')}"]
    cost += [f"{preview.cached:,} more are in the cache"] * bool(preview.cached)
    if preview.seconds:
        time = format_duration(preview.seconds)
        cost.append(f"{time} of training, going by the recipe's {preview.basis}")
    if preview.gpu_hours:
        cost.append(format_gpu_hours(preview.gpu_hours))
    say(console, f"{preview.recipe}: {', '.join(cost)}. A cell that differs takes a few more runs.")
    features = dict.fromkeys(words.feature_name(cell.feature) for cell in preview.cells)
    controls = dict.fromkeys(cell.control for cell in preview.cells if cell.control)
    say(console, f"  Features: {', '.join(features) or 'none'}.")
    say(console, f"  Controls: {', '.join(controls) or 'none'}.")
    for cell in preview.cells:
        if cell.problems or verbose:
            settings = ", ".join(f"{key}={value}" for key, value in cell.set.items())
            say(console, f"  {words.cell_name(cell)}: {' '.join(cell.problems) or settings}", "dim")
    for note in preview.notes:
        say(console, f"  {note}", "yellow")
    _print_uncovered(console, preview.uncovered, verbose)


def _print_uncovered(console: Console, uncovered: dict[str, str], verbose: bool) -> None:
    for reason, names in words.by_reason(uncovered).items():
        listed = ", ".join(names) if verbose else some(names)
        say(console, f"  Not covered: {listed}. {reason}", "dim")


def _print_grid(console: Console, verification: Verification) -> None:
    """Its columns are numbered, since a dozen names fit in no terminal."""
    controls = {str(number): name for number, name in enumerate(verification.controls, 1)}
    table = plain_table("Feature", *controls)
    for feature, row in verification.rows.items():
        marks = (_mark(row.get(control)) for control in controls.values())
        table.add_row(plain(words.feature_name(feature)), *marks)
    console.print(Padding.indent(table, 2))
    columns = ", ".join(f"{number} {name or EFFECT}" for number, name in controls.items())
    say(console, f"  Columns: {columns}.", "dim")
    marks_key = ", ".join(f"{_MARKS[kind]} {kind}" for kind in _MARKS if verification.tally[kind])
    say(console, f"  Cells: {marks_key}.", "dim")


def _mark(cell: Cell | None) -> Text:
    return plain(_MARKS[cell.outcome], STYLES[cell.status]) if cell else plain("")
