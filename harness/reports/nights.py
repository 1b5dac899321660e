"""Which night a run belongs to. A nightly that crosses midnight is still one night."""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from statistics import median_low

_DAY = 86_400

Calendar = Callable[[datetime], date]


def calendar_of(starts: Iterable[datetime]) -> Calendar:
    """Nights are parted where the day is quietest, and named for the UTC date of their middle."""
    times = sorted(int(start.timestamp()) % _DAY for start in starts) or [0]
    before, after = max(pairwise([*times, times[0] + _DAY]), key=lambda pair: pair[1] - pair[0])
    parting = (before + after) // 2
    middle = median_low((time - parting) % _DAY for time in times)

    def night_of(start: datetime) -> date:
        into_night = (int(start.timestamp()) - parting) % _DAY
        return (start + timedelta(seconds=middle - into_night)).astimezone(UTC).date()

    return night_of
