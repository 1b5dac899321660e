"""The status of a whole call."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from check_metrics.table import plain, status_label
from check_metrics.verdict import Status, worst
from harness.runs.record import RunRecord


def overall_status(records: Sequence[RunRecord]) -> Status:
    """Quarantined recipes do not gate, unless no other ran: green needs something checked."""
    gating = [record for record in records if not record.quarantine] or records
    return worst(record.status for record in gating)


def print_tally(console: Console, records: Sequence[RunRecord]) -> None:
    console.print()
    for record in records:
        label = status_label(record.status)
        label.pad_right(12 - len(label))
        remarks = [record.cause, record.quarantine and f"quarantined: {record.quarantine}"]
        aside = plain("".join(f"  {remark}" for remark in remarks if remark), "dim")
        console.print(Text.assemble(label, plain(record.recipe), aside), soft_wrap=True)
    counts = Counter(
        f"{record.status}{' in quarantine' if record.quarantine else ''}" for record in records
    )
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    console.print(Text.assemble(status_label(overall_status(records)), f": {tally}."))
