"""What the first page shows: things to do, the grid of recipes by nights, and what was spent."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

from harness.reports.render import Sign
from harness.reports.timeline import Timeline
from harness.reports.triage import HEADINGS, Finding, Group
from harness.runs.changes import PackageChange, changed_packages
from harness.runs.store import Store

MAX_EMPTY_COLUMNS = 3
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Summary:
    """What the overview needs of a verdict that has a page."""

    sign: Sign
    gpu_hours: float


Shown = Mapping[str, Summary]


@dataclass(frozen=True)
class Row:
    finding: Finding
    cells: list[tuple[Sign, str] | None]  # a sign and a run's id for each night
    gpu_hours: float


class Column(NamedTuple):
    night: date
    days: int = 1  # A long spell with no runs shares one column, under its last night.


@dataclass(frozen=True)
class Grid:
    nights: int  # that were planned or have runs
    columns: list[Column]  # newest first
    rows: list[Row]
    gpu_hours: list[float]  # of each night, reruns included


@dataclass
class Spend:
    runs: int = 0
    seconds: float = 0.0
    gpu_hours: float = 0.0
    last_night: float = 0.0


def grid_of(findings: Sequence[Finding], shown: Shown, nights: Sequence[date]) -> Grid:
    columns, urgency = list(_columns(nights)), list(HEADINGS)
    newest_first = [column.night for column in columns]
    by_night: dict[date, float] = dict.fromkeys(newest_first, 0.0)
    rows = []
    for finding in sorted(findings, key=lambda finding: urgency.index(finding.kind)):
        cells: list[tuple[Sign, str] | None] = []
        spent = 0.0
        for night in newest_first:
            run = finding.line.standing.get(night)
            cells.append((shown[run.id].sign, run.id) if run else None)
            hours = sum(shown[each.id].gpu_hours for each in finding.line.runs.get(night, ()))
            by_night[night] += hours
            spent += hours
        rows.append(Row(finding, cells, spent))
    return Grid(len(nights), columns, rows, list(by_night.values()))


def _columns(nights: Sequence[date]) -> Iterator[Column]:
    """A night on which nothing started has a column too, so that the gap shows."""
    for newer, older in pairwise([*sorted(nights, reverse=True), min(nights) - _DAY]):
        yield Column(newer)
        if (empty := (newer - older).days - 1) > MAX_EMPTY_COLUMNS:
            yield Column(newer - _DAY, empty)
        else:
            yield from (Column(newer - ago * _DAY) for ago in range(1, empty + 1))


def spending(timeline: Timeline, nights: Sequence[date], shown: Shown) -> dict[str, Spend]:
    """Every run since the first night shown, by what it was for, then all of them together."""
    spent: dict[str, Spend] = defaultdict(Spend)
    total = Spend()
    for run in timeline.everything:
        night = timeline.night_of(run)
        if night < nights[0]:
            continue
        purpose = "reruns" if run.attempt else f"{run.trigger} runs"
        if run.id in shown and shown[run.id].sign.style == "infra":
            purpose = "lost to infrastructure"
        for spend in (spent[purpose], total):
            spend.runs += 1
            spend.seconds += run.seconds
            spend.gpu_hours += run.gpu_hours
            spend.last_night += run.gpu_hours * (night == nights[-1])
    return dict(sorted(spent.items(), key=lambda item: -item[1].gpu_hours)) | {"all": total}


def common_changes(group: Group, store: Store) -> list[PackageChange]:
    """The packages that changed, for every recipe of a group, between last green and first red."""
    ends = [
        (f.last_green.id, f.first_red.id) for f in group.findings if f.last_green and f.first_red
    ]
    greens, reds = (store.records(pair[side] for pair in ends) for side in (0, 1))
    counts = Counter(
        change
        for green, red in zip(greens, reds, strict=True)
        for change in changed_packages(green.packages, red.packages)
    )
    return [change for change, count in counts.items() if count == len(group.findings)]
