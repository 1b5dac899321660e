"""`converge history`."""

import csv
import json
import sys
from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics.errors import did_you_mean
from check_metrics.table import make_console, plain, plain_table, status_label
from harness.cli.options import AsJson

if TYPE_CHECKING:
    from harness.runs.store import Store, StoredRun

TABLE_ROWS = 30
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def history(
    recipe: Annotated[str | None, typer.Argument(help="Every recipe by default.")] = None,
    status: Annotated[
        list[str] | None,
        typer.Option(
            metavar="S",
            help="Only pass, fail, suspect or incomplete runs. Repeat it, or use commas.",
        ),
    ] = None,
    trigger: Annotated[
        str | None, typer.Option(metavar="T", help="Only local, pr, nightly or baseline runs.")
    ] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="B", help="Only the runs of this branch.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help=f"The newest N. {TABLE_ROWS} in a table, else all."),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, one row for each run.")] = False,
    metrics: Annotated[
        bool, typer.Option("--metrics", help="With --json, add metric histories and packages.")
    ] = False,
) -> None:
    """List or export stored runs, newest first."""
    from harness.recipe.project import Project
    from harness.runs.store import StoreError, open_store
    from harness.runs.store.listing import matching_runs, summaries

    if (as_json and as_csv) or (metrics and not as_json):
        raise StoreError("Give --csv, --json, or --json --metrics.")
    store = open_store(Project())
    limit = limit or (None if as_json or as_csv else TABLE_ROWS)
    runs = matching_runs(store, recipe, status=status, trigger=trigger, branch=branch, limit=limit)
    if not runs:
        known = store.recipes()
        hint = did_you_mean(recipe, known) if recipe and recipe not in known else ""
        print(plain(f"No stored run matches.{hint}"), file=sys.stderr)
    if as_json:
        _print_json_list(summaries(store, runs, metrics))
    elif as_csv:
        _print_csv(runs)
    elif runs:
        _print_table(runs)
        if recipe and runs[0].status != "pass":
            _print_changes(store, runs[0])


def _print_json_list(entries: Iterable[object]) -> None:
    """Prints one entry to a line as it comes, so that a large store takes little memory."""
    opening = "["
    for entry in entries:
        sys.stdout.write(f"{opening}\n  {json.dumps(entry)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_changes(store: "Store", red: "StoredRun") -> None:
    from harness.reports.change_wording import changes_line
    from harness.runs.changes import since_last_green

    if changes := since_last_green(store.records([red.id])[0], store):
        print(plain(changes_line(changes)))


def _print_csv(runs: "list[StoredRun]") -> None:
    from harness.runs.store import StoredRun

    columns = [field.name for field in fields(StoredRun)]
    writer = csv.writer(sys.stdout)
    writer.writerow(columns)
    for run in runs:
        cells = (getattr(run, column) for column in columns)
        # A spreadsheet would run a cell that starts like a formula.
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
            for cell in cells
        )


def _print_table(runs: "list[StoredRun]") -> None:
    from harness.durations import format_duration

    table = plain_table("Id", "Started (UTC)", "Recipe", "Status", "Commit", "Trigger", "Took", "")
    for run in runs:
        remarks = [f"rerun {run.attempt}"] * bool(run.attempt) + ["--set"] * run.overridden
        remarks += [f"untrusted: {run.distrusted}"] * (run.distrusted is not None)
        table.add_row(
            run.id[:8],
            f"{run.started:%Y-%m-%d %H:%M}",
            plain(run.recipe),
            status_label(run.status),
            plain((run.commit or "-")[:9] + "+" * bool(run.edits)),
            run.trigger,
            format_duration(run.seconds),
            plain(", ".join(remarks)),
        )
    make_console().print(table)
