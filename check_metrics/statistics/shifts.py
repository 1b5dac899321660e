"""Finds the steps and slides for the worse in one value a night. Pure functions.

The mornings are replayed, and the series is cut wherever one of them would have raised an alarm.
Then each cut is looked at again with all that is known now. An improvement is a cut too, so that
losing it later is a finding.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from check_metrics.statistics import shift_scan
from check_metrics.statistics.shift_fit import (
    Change,
    find_return,
    fit_change,
    likelihood_of,
    tamed,
)
from check_metrics.statistics.spread import Array, spread_in_sequence

# A finding stays while it is beyond the lowest limit that could have raised it.
KEEP_LIMIT = shift_scan.ONE_SIDED_LIMIT
# A shift is undone once no more than this share of it is left.
UNDONE_SHARE = 1 / 3
# A second change costs a start, an end and a level, at half of log(n) each (Schwarz's criterion).
_PARAMETERS = 3
_LEAST_SPREAD = 1e-6
STEP_NIGHTS, SLIDE_NIGHTS = 15, 20


@dataclass(frozen=True)
class Shift:
    """Indices are into the whole series. For a step, `start` and `end` are the same."""

    start: int  # the first night that it touched
    end: int  # the first night at the new level
    earliest: int  # `start` is from here to `latest`, in all likelihood
    latest: int
    before: float
    after: float
    since: int  # the first night at the old level
    until: int  # the last night at the new one
    undone: int | None = None  # the first night back at the old level
    now: float | None = None  # the last level, if the series has moved again

    @property
    def is_slide(self) -> bool:
        return self.end > self.start

    @property
    def size(self) -> float:
        return self.after - self.before


def find_shifts(values: Array, worse: int, least: float = 0.0, among: int = 1) -> list[Shift]:
    """Oldest first. `worse` is -1 if lower is worse, 1 if higher is, and 0 if both are.

    `values` are finite. A shift of `least` or less is passed over. The recipe's false-alarm
    rate is shared `among` its series.
    """
    if np.ptp(values) <= least or not was_ever_clear(values, worse, among):
        return []
    cuts = _cuts(values, worse)
    shifts = [shift for shift in _confirmed(tamed(values), cuts) if abs(shift.size) > least]
    found, remedies = [], set()
    for index, shift in enumerate(shifts):
        if shift.size * worse < 0 or shift in remedies:
            continue
        later = shifts[index + 1 :]
        remedy = next((other for other in later if _undoes(other, shift)), None)
        if remedy and shift.undone is None:
            shift = replace(shift, undone=remedy.end)
            # Where both directions are worse, the way back is still no finding.
            if abs(remedy.after - shift.before) <= UNDONE_SHARE * abs(shift.size):
                remedies.add(remedy)
        found.append(replace(shift, now=_last_level(later[-1])) if later else shift)
    return found


def sensitivity(values: Array) -> tuple[float, float]:
    """The step, and the slide, that would be found 95 times in 100 if they began tonight.

    That is after STEP_NIGHTS and SLIDE_NIGHTS. The factors were set on simulated recipes of five
    series, with heavy tails and with correlations up to 0.5.
    """
    nightly = spread_in_sequence(values)
    overall = max(float(tamed(values).std(ddof=1)), nightly)
    # A series that wanders further than it jumps from night to night hides more.
    wander = min(overall / nightly, 2) if nightly else 1
    step = overall * wander * (3 + 60 / len(values))
    return step, 1.6 * step


def was_ever_clear(values: Array, worse: int, among: int) -> bool:
    """Whether some cut for the worse was clear on any morning, from the cut before or the start."""
    cuts = _cuts(values, worse)
    bounds = [0, *(index for index, _ in cuts)]
    tests = among * (1 if worse else 2)
    return any(
        shift_scan.was_clear(direction * values[start:], cut + 1 - start, tests, bool(start))
        for number, (cut, direction) in enumerate(cuts)
        if direction * worse >= 0
        for start in {0, bounds[number]}
    )


def _last_level(shift: Shift) -> float:
    return shift.after if shift.undone is None else shift.before


def _undoes(later: Shift, shift: Shift) -> bool:
    return (_last_level(later) - shift.before) / shift.size <= UNDONE_SHARE


def _cuts(values: Array, worse: int) -> list[tuple[int, int]]:
    """Each alarm's index and direction. After one, watching starts afresh from it."""
    cuts, start = [], 0
    while alarm := shift_scan.first_alarm(values[start:], worse):
        start += alarm.split
        cuts.append((start, alarm.direction))
    return cuts


def _confirmed(values: Array, cuts: list[tuple[int, int]]) -> list[Shift]:
    """The changes in either direction that the nights since have borne out."""
    # A series with no noise still needs a scale.
    spread = max(spread_in_sequence(values), _LEAST_SPREAD * float(np.ptp(values)))
    stops = [*(index for index, _ in cuts[1:]), len(values)]
    shifts, since, number = [], 0, 0
    while spread and number < len(cuts):
        first = number
        (cut, direction), stop = cuts[number], stops[number]
        change = fit_change(values[since:stop], direction, spread)
        number += 1
        # A slide raises one alarm after another.
        while number < len(cuts) and cuts[number][1] == direction:
            longer = _as_one(values[since : stops[number]], change, stop - since, direction, spread)
            if longer is None:
                break
            change, stop, number = longer, stops[number], number + 1
        undone = None
        if back := find_return(values[since:stop], cut - since, change, spread):
            stop = undone = since + back
            change = fit_change(values[since:stop], direction, spread)
        if (direction * shift_scan.rank_scores(values[since:stop])[-1]).max() < KEEP_LIMIT:
            # Without this cut, the change before it has more nights to go on.
            return _confirmed(values, cuts[:first] + cuts[number:])
        nights = (change.start, change.end, change.earliest, change.latest)
        start, end, earliest, latest = (since + night for night in nights)
        shifts.append(
            Shift(
                start, end, earliest, latest, change.before, change.after, since, stop - 1, undone
            )
        )
        since = _next_level(undone or end, stops[number - 1])
    return shifts


def _as_one(values: Array, first: Change, cut: int, direction: int, spread: float) -> Change | None:
    """One change over all the values, unless `first` and a second one near `cut` fit better."""
    whole = fit_change(values, direction, spread)
    since = _next_level(first.end, cut)
    second = fit_change(values[since:], direction, spread)
    both = np.concatenate([first.curve(since), second.curve(len(values) - since)])
    gain = likelihood_of(values - both, spread) - whole.likelihood
    return whole if gain < _PARAMETERS * math.log(len(values)) / 2 else None


def _next_level(settled: int, next_cut: int) -> int:
    """Where the nights begin that the next change is set against. It needs some."""
    return min(settled, next_cut - shift_scan.MIN_BEFORE // 2)
