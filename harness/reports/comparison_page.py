"""A comparison's page, and the commits that comparisons have found to change training."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.reports import comparison_wording
from harness.reports.output import Output
from harness.reports.render import render
from harness.runs.comparison import Change
from harness.runs.record import RunRecord


@dataclass(frozen=True)
class ChangingCommit:
    """`records` hold the comparisons that first named it, one for each recipe."""

    change: Change
    records: list[RunRecord]


def write_comparison_page(output: Output, record: RunRecord) -> None:
    assert record.comparison is not None
    page = render(
        "comparison.html",
        record=record,
        comparison=record.comparison,
        words=comparison_wording,
        data={"curves": record.comparison.curves, "firstStep": record.comparison.first_step},
    )
    output.write(f"comparisons/{record.id}.html", page)


def changes_in(verdicts: Iterable[RunRecord]) -> list[tuple[Change, RunRecord]]:
    """Each commit once, with the first of one recipe's verdicts that named it."""
    found: dict[str, tuple[Change, RunRecord]] = {}
    for record in verdicts:
        for change in record.comparison.commits if record.comparison is not None else ():
            found.setdefault(change.commit, (change, record))
    return list(found.values())


def changing_commits(changes: Iterable[tuple[Change, RunRecord]]) -> list[ChangingCommit]:
    """The latest to be found first."""
    commits: dict[str, ChangingCommit] = {}
    for change, record in sorted(changes, key=lambda pair: pair[1].started):
        commits.setdefault(change.commit, ChangingCommit(change, [])).records.append(record)
    return list(commits.values())[::-1]
