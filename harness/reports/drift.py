"""A recipe's drift: each shift with its nights, commits and packages, as words and as JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

from check_metrics.statistics.shift_fit import MIN_SLIDE_NIGHTS
from check_metrics.statistics.shift_scan import MIN_NIGHTS
from check_metrics.statistics.shifts import SLIDE_NIGHTS, STEP_NIGHTS, Shift
from harness.reports.changes import bisect_command
from harness.reports.render import day
from harness.reports.timeline import Line
from harness.runs.baselines.accepted import Acceptance
from harness.runs.changes import PackageChange, changed_packages
from harness.runs.record import RunRecord
from harness.runs.store import Store
from harness.tools.drift.series import Night, Series, comparable, series_of

Status = Literal["drift", "steady", "too few nights"]
WHAT_COUNTS = (
    "A night counts if it is a whole, trusted run with --trigger nightly and no --set, "
    "of the recipe and hardware of the newest, since the last accepted change."
)


@dataclass(frozen=True, eq=False)
class Drift:
    """One step or slide for the worse."""

    recipe: str
    series: Series
    shift: Shift
    acceptances: Sequence[Acceptance] = ()  # of its recipe

    def night(self, index: int) -> Night:
        return self.series.points[index].night

    @property
    def shape(self) -> str:
        return "slide" if self.shift.is_slide else "step"

    @property
    def levels(self) -> tuple[float, float]:
        return self.series.unscaled(self.shift.before), self.series.unscaled(self.shift.after)

    @property
    def now(self) -> float | None:
        return None if self.shift.now is None else self.series.unscaled(self.shift.now)

    @property
    def size(self) -> float:
        """Relative on a log scale: 0.1 is 10%."""
        return math.expm1(min(self.shift.size, 100)) if self.series.log else self.shift.size

    @property
    def since(self) -> date:
        return self.night(self.shift.start).date

    @property
    def undone(self) -> date | None:
        return None if self.shift.undone is None else self.night(self.shift.undone).date

    @property
    def good(self) -> RunRecord:
        """The last night that is surely from before it."""
        return self.night(self.shift.earliest - 1).record

    @property
    def bad(self) -> RunRecord:
        """The first that surely has all of it. Where a slide begins, it is too small to bisect."""
        return self.night(max(self.shift.latest, self.shift.end)).record

    @property
    def packages(self) -> list[PackageChange]:
        return changed_packages(self.good.packages, self.bad.packages)

    @property
    def accepted(self) -> Acceptance | None:
        """A change in its range that was intended, which is all that bisecting would find."""
        good, bad = self.good, self.bad
        records = (point.night.record for point in self.series.points)
        commits = {one.commit for one in records if good.started < one.started <= bad.started}
        for one in self.acceptances:
            if (
                one.commit in commits - {None, good.commit}
                or good.started < one.date <= bad.started
            ):
                return one
        return None

    @property
    def bisect(self) -> str | None:
        follow = ["--metric", self.series.metric] if self.series.metric else []
        is_logged = self.series.kind != "wall time"
        return (
            bisect_command(self.good, self.bad, *follow)
            if is_logged and not self.accepted
            else None
        )

    @property
    def headline(self) -> str:
        direction = "up" if self.size > 0 else "down"
        before, after = _told_apart(*self.levels)
        unit = "" if self.series.check else " s"
        size = amount(abs(self.size), self.series)
        return f"{self.shape.capitalize()} {direction} by {size}, from {before} to {after}{unit}"

    @property
    def when(self) -> str:
        shift = self.shift
        earliest, latest, end = (
            day(self.night(index).date) for index in (shift.earliest, shift.latest, shift.end)
        )
        text = f"Since {day(self.since)}."
        if shift.is_slide and shift.end < len(self.series.points) - MIN_SLIDE_NIGHTS:
            text = f"From {day(self.since)} to about {end}."
        if shift.earliest < shift.latest:
            text += f" It began between {earliest} and {latest}."
        if self.undone:
            return f"{text} Undone on {day(self.undone)}."
        if self.now is not None:
            return f"{text} It has since moved to {_told_apart(self.levels[1], self.now)[1]}."
        return text

    @property
    def caveats(self) -> list[str]:
        """What the range of commits cannot say."""
        good, bad, found = self.good, self.bad, []
        if self.shift.earliest == 1:
            found.append("It may have begun before the first of these nights.")
        if not good.commit or not bad.commit:
            found.append("These runs recorded no commit, so there is nothing to bisect.")
        elif good.commit == bad.commit:
            found.append("The commit did not change, so look at packages, data and machines.")
        elif self.series.kind == "wall time":
            found.append("Bisecting needs a logged step time, given as --metric.")
        if accepted := self.accepted:
            found.append(f"A change in this range was accepted as intended: {accepted.reason}")
        if good.edits or bad.edits:
            found.append("An end of the range ran with uncommitted edits.")
        return found

    def to_dict(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "size": self.size,
            "before": self.levels[0],
            "after": self.levels[1],
            "now": self.now,
            "since": self.since.isoformat(),
            "earliest": self.night(self.shift.earliest).date.isoformat(),
            "latest": self.night(self.shift.latest).date.isoformat(),
            "undone": self.undone and self.undone.isoformat(),
            "good": self.good.commit,
            "bad": self.bad.commit,
            "bisect": self.bisect,
            "packages": [change._asdict() for change in self.packages],
            "caveats": self.caveats,
        }


@dataclass(frozen=True)
class Watched:
    series: Series
    drifts: list[Drift]

    @property
    def status(self) -> Status:
        if not self.series.is_long_enough:
            return "too few nights"
        return "drift" if any(not drift.undone for drift in self.drifts) else "steady"

    @property
    def remark(self) -> str:
        """For a series with no finding, so that silence is not mistaken for safety."""
        series, count = self.series, len(self.series.points)
        if not series.is_long_enough:
            return _too_few(count)
        if not series.spread:
            return f"The same on all {count} nights."
        step, slide = (amount(size, series) for size in series.would_show)
        return (
            f"No drift found in {count} nights. From now, a step of {step} would show within "
            f"{STEP_NIGHTS} nights, and a slide of {slide} within {SLIDE_NIGHTS}."
        )

    def to_dict(self) -> dict[str, Any]:
        series = self.series
        return {
            "name": series.name,
            "check": series.check,
            "status": self.status,
            "nights": len(series.points),
            "log": series.log,
            "spread": series.spread if series.is_long_enough else None,
            "findings": [drift.to_dict() for drift in self.drifts],
        }


@dataclass(frozen=True)
class RecipeDrift:
    line: Line
    nights: int
    watched: list[Watched]

    @property
    def status(self) -> Status:
        statuses = {each.status for each in self.watched}
        if "drift" in statuses:
            return "drift"
        return "steady" if "steady" in statuses else "too few nights"

    @property
    def remark(self) -> str:
        return _too_few(self.nights)

    @property
    def drifts(self) -> list[Drift]:
        """Those that last come first. Two checks on the same numbers make one finding."""
        found: dict[tuple[str, str], Drift] = {}
        for drift in (drift for each in self.watched for drift in each.drifts):
            found.setdefault((drift.headline, drift.when), drift)
        return sorted(found.values(), key=lambda drift: drift.undone is not None)

    def to_dict(self) -> dict[str, Any]:
        return {
            "recipe": self.line.recipe,
            "hardware": self.line.hardware,
            "status": self.status,
            "nights": self.nights,
            "series": [each.to_dict() for each in self.watched],
        }


def drift_of(line: Line, store: Store, known: Mapping[str, RunRecord] | None = None) -> RecipeDrift:
    """`known` holds records that have been read already, by id."""
    runs, records = comparable(line.since_accepted), dict(known or {})
    unread = store.records(run.id for run in runs.values() if run.id not in records)
    records |= {record.id: record for record in unread}
    nights = [Night(night, records[run.id]) for night, run in runs.items()]
    watched: list[Watched] = []
    all_series = series_of(nights, store)
    among = sum(series.can_drift for series in all_series)
    for series in all_series:
        drifts = [Drift(line.recipe, series, one, line.accepted) for one in series.shifts(among)]
        each = Watched(series, drifts)
        if series.kind != "body" or _adds_to(watched[-1], each):
            watched.append(each)
    return RecipeDrift(line, len(nights), watched)


def amount(size: float, series: Series) -> str:
    return f"{float(f'{100 * size:.2g}'):g}%" if series.log else f"{float(f'{size:.2g}'):g}"


def _adds_to(end: Watched, body: Watched) -> bool:
    """The body of a curve follows its end, so it is shown only where it may be news."""
    return end.status == "steady" and (body.status == "drift" or not end.drifts)


def _too_few(count: int) -> str:
    return f"Too few nights to look for drift: {count} of {MIN_NIGHTS}."


def _told_apart(before: float, after: float) -> tuple[str, str]:
    """With digits enough to show two of the difference's."""
    relative = abs(after - before) / max(abs(before), abs(after)) if before != after else 1.0
    digits = max(3, 2 - math.floor(math.log10(relative)))
    return f"{before:.{digits}g}", f"{after:.{digits}g}"
