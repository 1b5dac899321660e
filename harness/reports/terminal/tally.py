"""A line for each recipe, and the status of a whole call."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from check_metrics.table import plain, status_label
from harness.judge.verdicts import Standing, overall_status
from harness.runs.record import RunRecord


def print_line(
    console: Console, standing: Standing, recipe: str, remark: str | None, style: str = "dim"
) -> None:
    label = status_label(standing.status)
    label.pad_right(12 - len(label))
    remarks = [remark, standing.quarantine and f"quarantined: {standing.quarantine}"]
    aside = plain("".join(f"  {remark}" for remark in remarks if remark), style)
    console.print(Text.assemble(label, plain(recipe), aside), soft_wrap=True)


def print_tally(
    console: Console, records: Sequence[RunRecord], reasons: Sequence[str] = ()
) -> None:
    """`reasons` say why each is red, where that has not been printed already."""
    console.print()
    for record, reason in zip_longest(records, reasons):
        is_red = record.status != "pass"
        print_line(console, record, record.recipe, record.cause or (reason if is_red else None))
    print_total(console, records)


def print_total(console: Console, recipes: Sequence[Standing]) -> None:
    counts = Counter(f"{one.status}{' in quarantine' if one.quarantine else ''}" for one in recipes)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    console.print(Text.assemble(status_label(overall_status(recipes)), f": {tally}."))
