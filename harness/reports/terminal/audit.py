"""An audit's result, for the terminal."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from check_metrics.table import plain, plain_table, status_label
from check_metrics.terminal import STYLES
from harness.reports.audit_view import MEANINGS, AuditView, comparison_text, harmless_status
from harness.tools.audit.stored import Cell, FaultResult, HealthyRun

MAX_NAME_WIDTH = 46
MIN_CELL_WIDTH = len("not applied")
MAX_CELL_WIDTH = 32
_STATUS_WIDTH = len("invalid")
_GAP = 2
_STYLES = {"caught": "green", "missed": "bold red", "not run": "dim", "not applied": "dim"}


def print_audit(console: Console, view: AuditView) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(plain(text, style), soft_wrap=not console.is_terminal)

    result = view.result
    commit = (
        f", at {result.commit[:9]}{' with edits' * bool(result.edits)}" if result.commit else ""
    )
    say(f"\n{view.title}{commit}, {result.finished:%Y-%m-%d %H:%M} UTC\n", "bold")
    name_width = min(max(len(name) for name in _row_names(view)), MAX_NAME_WIDTH)
    room = (console.width - name_width - _STATUS_WIDTH - _GAP) // len(result.recipes) - _GAP
    if room >= MIN_CELL_WIDTH:
        table, key = _grid(view, name_width, min(room, MAX_CELL_WIDTH))
    else:
        table, key = _listing(view, name_width), _recipe_key(view)
    console.print(table, "", sep="\n")
    say(_how_to_read(view), "dim")
    if key:
        console.print("", key, sep="\n")
    console.print("", _checks(view), "", sep="\n")
    if view.comparison_tally:
        console.print(_comparisons(view), "", sep="\n")
    for subject, reason in view.remarks:
        line = Text.assemble(plain(f"{subject}: ", "yellow"), plain(reason))
        console.print(line, soft_wrap=not console.is_terminal)
    for note in result.notes:
        say(f"Note: {note}", "yellow")
    if view.remarks or result.notes:
        console.print()
    if view.idle:
        say(f"Never caught anything: {', '.join(f'#{credit.number}' for credit in view.idle)}.")
    if view.cheapest:
        say(f"Cheapest set that catches as much: {view.cheapest}")
    if view.comparison_tally:
        say(view.comparison_tally)
    tally = f": {view.fault_tally}; {view.healthy_tally}."
    tally += f" --fail-under asks for {view.fail_under:g}%." * view.falls_short
    console.print(Text.assemble(status_label(view.status), tally), soft_wrap=True)


def _row_names(view: AuditView) -> list[str]:
    groups = [group for group in view.groups if group]
    return ["Healthy runs", *groups, *(f"  {fault.name}" for fault in view.result.faults)]


def _grid(view: AuditView, name_width: int, width: int) -> tuple[Table, Table | None]:
    """A column for each recipe, and the recipes' key if their names do not fit over them."""
    recipes = view.result.recipes
    is_named = all(len(recipe.name) <= width for recipe in recipes)
    table = plain_table("Fault", "Result")
    table.columns[0].max_width = name_width
    for number, recipe in enumerate(recipes, 1):
        table.add_column(plain(recipe.name if is_named else f"R{number}"), overflow="fold")
    for group, faults in view.groups.items():
        if group:
            table.add_row(plain(group, "bold"))
        for fault in faults:
            cells = (_cell(view, cell, width) for cell in view.cells_of(fault))
            table.add_row(*_heading(fault), *cells)
    if view.result.controls:
        tallies = (_tally(view, view.healthy_runs_of(recipe)) for recipe in recipes)
        table.add_row(Text("Healthy runs", "bold"), "", *tallies)
    return table, None if is_named else _recipe_key(view)


def _listing(view: AuditView, name_width: int) -> Table:
    """For more recipes than there are columns for: each fault's recipes, by what they showed."""
    numbers = {recipe.name: f"R{n}" for n, recipe in enumerate(view.result.recipes, 1)}
    table = plain_table("Fault", "Result", "Recipes")
    table.columns[0].max_width = name_width
    for group, faults in view.groups.items():
        if group:
            table.add_row(plain(group, "bold"))
        for fault in faults:
            lines = []
            for status in MEANINGS:
                entries = [
                    numbers[cell.recipe] + "".join(view.mark(first) for first in cell.catches[:1])
                    for cell in fault.cells
                    if cell.status == status
                ]
                if entries:
                    lines.append(Text.assemble(_word(status), ": ", " ".join(entries)))
            table.add_row(*_heading(fault), Text("\n").join(lines))
    return table


def _recipe_key(view: AuditView) -> Table:
    table = plain_table("", "Recipe", "Catches", "Healthy runs")
    table.columns[2].justify = "right"
    for number, recipe in enumerate(view.result.recipes, 1):
        healthy = _tally(view, view.healthy_runs_of(recipe))
        table.add_row(f"R{number}", plain(recipe.name), str(view.catches_of(recipe)), healthy)
    return table


def _checks(view: AuditView) -> Table:
    columns = {
        "Catches": [len(credit.catches) for credit in view.credits],
        "Only it": [len(credit.only) for credit in view.credits],
        "Suspects": [len(credit.suspects) for credit in view.credits],
        "False alarms": [credit.false_alarms for credit in view.credits],
    }
    shown = {name: counts for name, counts in columns.items() if any(counts) or name == "Catches"}
    table = plain_table("", *shown, "Check")
    for column in table.columns[:-1]:
        column.justify, column.no_wrap = "right", True
    for row, credit in enumerate(view.credits):
        counts = (str(counts[row]) for counts in shown.values())
        table.add_row(f"#{credit.number}", *counts, plain(credit.check))
    return table


def _comparisons(view: AuditView) -> Table:
    table = plain_table("Planted", "A comparison finds", "Checks")
    for fault in view.result.faults:
        finding = Text(comparison_text(fault), "green" if fault.noticed else "yellow")
        table.add_row(plain(fault.name), finding, _word(fault.status))
    if view.result.harmless:
        table.add_row(Text("Harmless patches", "bold"))
    for patch in view.result.harmless:
        style = STYLES[harmless_status(patch)]
        checks = "false alarm" if patch.caught_by else "none failed"
        table.add_row(plain(patch.name), Text(comparison_text(patch), style), Text(checks, style))
    return table


def _how_to_read(view: AuditView) -> str:
    odd = [
        f"{s}: {m}" for s, m in MEANINGS.items() if s in view.cell_statuses - {"caught", "missed"}
    ]
    usual = ["#2@15: check 2 failed from step 15", "+N: N more checks", "-: out of reach"]
    return "; ".join([*usual, *odd]) + "."


def _heading(fault: FaultResult) -> tuple[Text, Text]:
    return plain(f"{'  ' * bool(fault.group)}{fault.name}"), _word(fault.status)


def _word(status: str) -> Text:
    return Text(status, _STYLES.get(status, "yellow"))


def _cell(view: AuditView, cell: Cell | None, width: int) -> Text:
    if cell is None:
        return Text("-", "dim")
    marks = view.marks(cell.catches)
    for count in range(len(marks), 0, -1):
        text = " ".join(marks[:count]) + f" +{len(marks) - count}" * (count < len(marks))
        if len(text) <= width or count == 1:
            return Text(text, _STYLES["caught"])
    return _word(cell.status)


def _tally(view: AuditView, healthy: Sequence[HealthyRun]) -> Text:
    counts = Counter(run.status for run in healthy)
    parts = [Text(f"{count} {status}", STYLES[status]) for status, count in counts.items()]
    alarms = dict.fromkeys(view.mark(failure) for run in healthy for failure in run.failed)
    return Text(" ").join([Text(", ").join(parts), *map(Text, alarms)])


def document_of(view: AuditView) -> dict[str, Any]:
    """What --json prints."""
    document = view.result.model_dump(mode="json")
    for fault, entry in zip(view.result.faults, document["faults"], strict=True):
        entry |= {"fault": entry.pop("name"), "caught_by": fault.caught_by}
        entry["noticed"] = fault.noticed is not None
    for patch, entry in zip(view.result.harmless, document["harmless"], strict=True):
        entry["status"] = harmless_status(patch)
    checks = [vars(credit) for credit in view.credits]
    return document | {"checks": checks, "idle_checks": [credit.check for credit in view.idle]}
