"""Which night a run belongs to: the one that planned it, or the one that it repeats.

Nights are shown by date, so two plans of one date, such as a nightly and a weekly suite, share it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from statistics import median_low

from harness.runs.store import StoredRun

_DAY = 86_400
_FIRST_HOURS = 3 * 3600
# A recipe that no plan started, and that ran less than this long ago, is being run again.
_REPEAT = timedelta(hours=20)

Calendar = Callable[[datetime], date]


@dataclass(frozen=True)
class Nights:
    dates: dict[str, date]  # by run id
    calendar: Calendar

    def of(self, run: StoredRun) -> date:
        return self.dates.get(run.id) or self.calendar(run.started)


def nights_of(runs: Sequence[StoredRun]) -> Nights:
    """`runs` are the verdicts of one branch, oldest first."""
    plans: dict[str, datetime] = {}
    began: dict[str, datetime] = {}  # for each run, when its night did
    firsts: dict[tuple[str, str | None], StoredRun] = {}  # of each recipe's latest night
    for run in runs:
        first = firsts.get((run.recipe, run.hardware))
        if run.night:
            began[run.id] = plans.setdefault(run.night, run.started)
        elif first and run.trigger == "nightly" and run.started - first.started < _REPEAT:
            began[run.id] = began[first.id]
        else:
            began[run.id] = run.started
        if first is None or began[run.id] > began[first.id]:
            firsts[run.recipe, run.hardware] = run
    calendar = calendar_of(began.values())
    by_date: dict[date, list[StoredRun]] = defaultdict(list)
    for run in runs:
        by_date[calendar(began[run.id])].append(run)
    dates: dict[str, date] = {}
    latest = None
    for night in sorted(by_date):
        if latest is None or not _only_repeats(by_date[night], by_date[latest]):
            latest = night
        dates |= dict.fromkeys((run.id for run in by_date[night]), latest)
    return Nights(dates, calendar)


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


def _only_repeats(runs: list[StoredRun], earlier: list[StoredRun]) -> bool:
    """Whether someone only tried some red recipes of the earlier night again, however late."""
    red = {(run.recipe, run.commit) for run in earlier if run.status != "pass" and run.commit}
    is_part = {run.recipe for run in runs} < {run.recipe for run in earlier}
    return is_part and all(
        run.trigger == "nightly" and not run.night and (run.recipe, run.commit) in red
        for run in runs
    )
