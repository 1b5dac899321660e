"""`converge prune`."""

import re
import sys
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from check_metrics import ConvergeError
from check_metrics.english import counted
from check_metrics.table import plain
from check_metrics.verdict import EXIT_CODES
from harness.cli.options import AsJson, print_json

if TYPE_CHECKING:
    from harness.tools.prune.pruning import Pruning

_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def prune(
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Remove run folders older than this, such as 30d."),
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Remove the oldest until the rest fit, as in 50GB."),
    ] = None,
    in_store: Annotated[
        bool, typer.Option("--store", help="Remove runs of that age from the store as well.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old runs and comparisons' trees, but not what baselines and open failures need."""
    from harness.recipe.project import Project
    from harness.tools.prune import pruning as tool

    if older_than is None and (max_size is None or in_store):
        choice = "--store takes --older-than" if in_store else "Give --older-than or --max-size"
        raise ConvergeError(f"{choice}, as in: converge prune --older-than 30d --dry-run")
    age = None if older_than is None else _age(older_than)
    size = None if max_size is None else _size(max_size)
    project = Project()
    pruning = tool.plan_pruning(project, age, size, in_store)
    failures = [] if dry_run else tool.prune(project, pruning)
    if as_json:
        print_json(
            {
                "dry_run": dry_run,
                "folders": [{"path": str(f.path), "bytes": f.size} for f in pruning.folders],
                "stored": pruning.stored,
                "kept": [{"path": str(f.path), "reason": f.reason_to_keep} for f in pruning.spared],
                "bytes_left": pruning.size_left,
                "failures": failures,
            }
        )
    else:
        _print(pruning, dry_run, in_store, size)
    for failure in failures:
        print(plain(f"converge: {failure}"), file=sys.stderr)
    raise typer.Exit(EXIT_CODES["incomplete"] if failures else 0)


def _age(text: str) -> timedelta:
    from harness.durations import parse_duration

    # Taken as seconds and minutes, 30 and 6m would remove what was meant to stay.
    if not re.fullmatch(r"\s*[\d.]*[1-9][\d.]*\s*m?\s*", text, re.IGNORECASE):
        with suppress(ValueError, OverflowError):
            return timedelta(seconds=parse_duration(text))
    raise ConvergeError(f"--older-than is {text!r:.40}. Write it like 90min, 12h or 30d.")


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([a-z]*)", text.strip().lower(), re.ASCII)
    if found is None or (found[2] not in _BYTES and found[0] != "0"):
        raise ConvergeError(f"--max-size is {text!r:.40}. Write it like 500MB or 50GB.")
    return round(float(found[1]) * _BYTES.get(found[2], 0))


def _print(pruning: "Pruning", dry_run: bool, in_store: bool, limit: int | None) -> None:
    from rich.filesize import decimal

    from harness.recipe.layers import shown

    for folder in pruning.folders if dry_run else ():
        print(plain(f"{decimal(folder.size):>10}  {shown(folder.path)}"))
    freed = decimal(sum(folder.size for folder in pruning.folders))
    leftovers = sum(folder.is_leftover for folder in pruning.folders)
    what = counted(len(pruning.folders) - leftovers, "run folder")
    what += f" and {counted(leftovers, 'tree')}" * bool(leftovers)
    stored = f", and {counted(len(pruning.stored), 'stored run')}" if in_store else ""
    print(
        f"{'Would remove' if dry_run else 'Removed'} {what} "
        f"({freed}){stored}. That leaves {decimal(pruning.size_left)}."
    )
    for reason, count in Counter(folder.reason_to_keep for folder in pruning.spared).items():
        print(f"Kept {counted(count, 'folder')}: {reason}.")
    if limit is not None and pruning.size_left > limit:
        print(f"What must be kept does not fit in {decimal(limit)}.")
