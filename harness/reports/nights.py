"""The date under which each run is shown. No recipe's state depends on it.

A stored night gives its runs their date. Runs that no night planned, such as those of a cron job
for one recipe, are dated by the clock. A nightly and a weekly suite of one date share it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from statistics import median_low

from harness.runs.state import NEXT_NIGHT
from harness.runs.store import Night, StoredRun

_DAY = 86_400
_FIRST_HOURS = 3 * 3600
# Runs by hand can amend a planned night for this long, which covers a weekend.
_AMENDABLE = timedelta(days=3)

Calendar = Callable[[datetime], date]


@dataclass(frozen=True)
class Dates:
    of_runs: dict[str, date]  # by id
    of_nights: dict[str, date]
    calendar: Calendar

    def of(self, run: StoredRun) -> date:
        known = self.of_runs.get(run.id) or self.of_nights.get(run.night or "")
        return known or self.calendar(run.started)


def dates_of(runs: Sequence[StoredRun], nights: Sequence[Night] = ()) -> Dates:
    """`runs` are the verdicts of one branch, oldest first, and `nights` its stored nights."""
    plans = {night.id: night.started for night in nights}
    began: dict[str, datetime] = {}  # for each run, when its night did
    firsts: dict[tuple[str, str | None], StoredRun] = {}  # of each recipe's latest night
    for run in runs:
        first = firsts.get((run.recipe, run.hardware))
        if run.night:
            plans[run.night] = began[run.id] = min(plans.get(run.night, run.started), run.started)
        elif first and run.trigger == "nightly" and run.started - first.started < NEXT_NIGHT:
            began[run.id] = began[first.id]
        else:
            began[run.id] = run.started
        if first is None or began[run.id] > began[first.id]:
            firsts[run.recipe, run.hardware] = run
    calendar = calendar_of([*began.values(), *plans.values()])
    of_nights = {night: calendar(start) for night, start in plans.items()}
    by_date: dict[date, list[StoredRun]] = defaultdict(list)
    planned: dict[date, set[str]] = defaultdict(set)
    for run in runs:
        by_date[calendar(began[run.id])].append(run)
    for night in nights:
        planned[of_nights[night.id]].update(night.planned)
    of_runs: dict[str, date] = {}
    latest, with_plan = None, set(of_nights.values())
    for day in sorted(by_date.keys() | with_plan):
        if latest is None or day in with_plan:
            latest = day
        elif latest in with_plan:
            is_soon = day - latest <= _AMENDABLE
            latest = (
                latest
                if is_soon and _amend(by_date[day], by_date[latest], planned[latest])
                else day
            )
        elif not _only_retry(by_date[day], by_date[latest]):
            latest = day
        of_runs |= dict.fromkeys((run.id for run in by_date[day]), latest)
    return Dates(of_runs, of_nights, calendar)


def calendar_of(starts: Iterable[datetime]) -> Calendar:
    """Nights are parted where the day is quiet, and named for the UTC date of their middle."""
    times = sorted(int(start.timestamp()) % _DAY for start in starts) or [0]
    twice = [*times, *(time + _DAY for time in times)]
    gaps = list(pairwise(twice[: len(times) + 1]))
    longest = max(after - before for before, after in gaps)

    def rush_after(gap: tuple[int, int]) -> tuple[int, int]:
        start = gap[1] % _DAY
        return bisect_left(twice, start + _FIRST_HOURS) - bisect_left(twice, start), gap[1] - gap[0]

    # A small suite that starts at noon must not open the night that the large one then joins.
    before, after = max((gap for gap in gaps if gap[1] - gap[0] >= longest / 3), key=rush_after)
    parting = (before + after) // 2
    middle = median_low((time - parting) % _DAY for time in times)

    def night_of(start: datetime) -> date:
        into_night = (int(start.timestamp()) - parting) % _DAY
        return (start + timedelta(seconds=middle - into_night)).astimezone(UTC).date()

    return night_of


def _amend(runs: list[StoredRun], night: list[StoredRun], planned: set[str]) -> bool:
    """Whether unplanned runs only see to what a night left red, or to a few of its recipes."""
    ran, known = {run.recipe for run in runs}, planned | {run.recipe for run in night}
    if known <= ran or any(run.origin for run in runs):
        return False
    green = {run.recipe for run in night if run.status == "pass"}
    return not ran & green or (ran <= known and 2 * len(ran) < len(known))


def _only_retry(runs: list[StoredRun], earlier: list[StoredRun]) -> bool:
    """Where no night was planned, they must also come soon or repeat a red commit."""
    red = {(run.recipe, run.commit) for run in earlier if run.status != "pass" and run.commit}
    return _amend(runs, earlier, set()) and all(
        run.trigger == "nightly"
        and (run.started - earlier[-1].started < NEXT_NIGHT or (run.recipe, run.commit) in red)
        for run in runs
    )
