"""`converge history`."""

import csv
import sys
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics.errors import did_you_mean
from check_metrics.table import make_console, plain, plain_table, status_label
from harness.cli.options import AsJson, print_json

if TYPE_CHECKING:
    from harness.runs.store import StoredRun

TABLE_ROWS = 30
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def history(
    recipe: Annotated[str | None, typer.Argument(help="Every recipe by default.")] = None,
    trigger: Annotated[
        str | None, typer.Option(metavar="T", help="Only local, pr, nightly or baseline runs.")
    ] = None,
    branch: Annotated[str | None, typer.Option(metavar="B", help="Only this branch's.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help=f"The newest N. {TABLE_ROWS} in a table, else all."),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, one row a run.")] = False,
    metrics: Annotated[
        bool, typer.Option("--metrics", help="With --json, add metric histories and packages.")
    ] = False,
) -> None:
    """List or export stored runs, newest first."""
    from harness.recipe.project import Project
    from harness.runs.store import StoreError, open_store

    if (as_json and as_csv) or (metrics and not as_json):
        raise StoreError("Give --csv, --json, or --json --metrics.")
    store = open_store(Project())
    filters = {name: value for name, value in (("trigger", trigger), ("branch", branch)) if value}
    limit = limit or (None if as_json or as_csv else TABLE_ROWS)
    runs = store.runs(recipe, limit=limit, since=None, **filters)
    if not runs:
        hint = did_you_mean(recipe, set(store.recipes()) - {recipe}) if recipe else ""
        print(plain(f"No stored run matches.{hint}"), file=sys.stderr)
    if as_json:
        print_json(
            [
                record.summary()
                | {"distrusted": run.distrusted}
                | (
                    {"packages": record.packages, "metrics": store.history(run.id).to_dict()}
                    if metrics
                    else {}
                )
                for run, record in zip(runs, store.records(run.id for run in runs), strict=True)
            ]
        )
    elif as_csv:
        _print_csv(runs)
    elif runs:
        _print_table(runs)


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
