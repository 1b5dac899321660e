"""A comparison's page, and the commits that comparisons have found to change training."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.reports import comparison_wording
from harness.reports.output import INDEX, Output
from harness.reports.render import render, write_assets
from harness.reports.timeline import ReportError
from harness.runs.comparison import Change
from harness.runs.record import RunRecord


@dataclass(frozen=True)
class NamedCommit:
    """`records` hold the comparisons that first named it, one for each recipe."""

    change: Change
    records: list[RunRecord]


def write_lone_page(record: RunRecord, folder: Path) -> Path | None:
    """Adds one comparison's page to the report in `folder`, where a full report also puts it.

    None if it cannot be written there, which must not cost anyone the comparison's result.
    """
    output = Output(folder)
    try:
        output.claim()
        write_assets(output)
        return write_comparison_page(output, record, has_overview=(folder / INDEX).is_file())
    except (OSError, ReportError):
        return None


def write_comparison_page(output: Output, record: RunRecord, has_overview: bool = True) -> Path:
    assert record.comparison is not None
    page = render(
        "comparison.html",
        record=record,
        has_overview=has_overview,
        comparison=record.comparison,
        words=comparison_wording,
        data={"curves": record.comparison.curves, "firstStep": record.comparison.first_step},
    )
    output.write(name := f"comparisons/{record.id}.html", page)
    return output.folder / name


def changes_in(verdicts: Iterable[RunRecord]) -> list[tuple[Change, RunRecord]]:
    """Each commit once, with the first of one recipe's verdicts that named it."""
    found: dict[str, tuple[Change, RunRecord]] = {}
    for record in verdicts:
        for change in record.comparison.commits if record.comparison is not None else ():
            found.setdefault(change.commit, (change, record))
    return list(found.values())


def changing_commits(changes: Iterable[tuple[Change, RunRecord]]) -> list[NamedCommit]:
    """The latest to be found first."""
    commits: dict[str, NamedCommit] = {}
    for change, record in sorted(changes, key=lambda pair: pair[1].started):
        commits.setdefault(change.commit, NamedCommit(change, [])).records.append(record)
    return list(commits.values())[::-1]
