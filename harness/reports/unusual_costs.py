"""Notices a night whose step time or peak memory is far above that of the nights before it."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist, median

from harness.durations import format_duration
from harness.reports.cost_wording import amount
from harness.runs.record import RunRecord

MIN_NIGHTS, MAX_NIGHTS = 3, 14
# A figure is mentioned if it is this many times the usual one, and this many spreads above it.
_LEAST_RATIO, _LEAST_SPREADS = 1.5, 5
_PEAK, _WALL = "Peak memory", "The run's time"
_LEAST_RISE = {_PEAK: 100e6, _WALL: 2.0}


def unusual_costs(tonight: RunRecord, nights: Sequence[RunRecord]) -> list[str]:
    """`nights` are its recipe's. The sentences need no check, and are never red."""
    earlier = sorted((n for n in nights if n.started < tonight.started), key=lambda n: n.started)
    alike = [
        dict(_figures(record))
        for record in earlier
        if record.whole and record.trigger == "nightly" and not record.overrides
        if (record.fingerprint, record.hardware) == (tonight.fingerprint, tonight.hardware)
    ][-MAX_NIGHTS:]
    sentences = []
    for name, value in _figures(tonight) if tonight.whole and not tonight.overrides else ():
        before = [math.log(figures[name]) for figures in alike if name in figures]
        if len(before) < MIN_NIGHTS:
            continue
        middle = median(before)
        spread = median(abs(each - middle) for each in before) / NormalDist().inv_cdf(0.75)
        usual, rise = math.exp(middle), math.log(value) - middle
        is_far = rise > max(math.log(_LEAST_RATIO), _LEAST_SPREADS * spread)
        if is_far and value - usual > _LEAST_RISE.get(name, 0):
            sentences.append(
                f"{name} was {_shown(name, value)}, which is {value / usual:.1f} times the usual "
                f"{_shown(name, usual)}."
            )
    return sentences


def _figures(record: RunRecord) -> Iterator[tuple[str, float]]:
    step_times = list((record.sketch.step_times or {}).items())[:1]
    figures = [(f"Step time ({metric})", seconds) for metric, seconds in step_times]
    figures = [*(figures or [(_WALL, record.seconds)]), (_PEAK, record.peak_memory or 0)]
    figures += [(f"The peak of {metric}", peak) for metric, peak in record.logged_memory.items()]
    return ((name, value) for name, value in figures if 0 < value < math.inf)


def _shown(name: str, value: float) -> str:
    if name == _PEAK:
        return amount("peak_memory", value)
    if name == _WALL:
        return format_duration(value)
    return amount("step_time", value) if name.startswith("Step time") else f"{value:.3g}"
