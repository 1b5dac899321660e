"""Turns one recipe's stored nights into series of one value a night."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from check_metrics.schedule import Schedule
from check_metrics.statistics.shift_scan import MIN_NIGHTS
from check_metrics.statistics.shifts import Shift, find_shifts, sensitivity
from check_metrics.statistics.spread import RELATIVE_FLOOR, Array, spread_in_sequence
from check_metrics.verdict import CheckResult
from harness.runs.curves.step_time import step_times_of
from harness.runs.record import RunRecord
from harness.runs.store import Store, StoredRun
from harness.tools.drift.measures import Measure, measure_of, metric_of, own_value

MAX_NIGHTS = 90
DROPPED_AT_ONCE = 30
LEAST_SLOWDOWN = 0.01
# Of a baseline check's looks at a whole curve: where it ended, and how it did on the way.
_LATE, _BODY = 0, 1
# Beyond this, squares overflow.
_LARGEST = 1e100


class Night(NamedTuple):
    date: date
    record: RunRecord


class Point(NamedTuple):
    night: Night
    value: float


@dataclass(frozen=True)
class Series:
    """`check` is the text of the check that it follows, and None for step time."""

    kind: Literal["value", "margin", "body", "logged time", "wall time"]
    name: str
    check: str | None
    points: list[Point]
    worse: int
    log: bool
    tolerance: float
    metric: str | None = None  # of a logged step time

    @property
    def look(self) -> int | None:
        """Which of its check's looks it follows, where the first is the check's usual value."""
        return {"value": _LATE, "body": _BODY}.get(self.kind)

    @property
    def is_long_enough(self) -> bool:
        return len(self.points) >= MIN_NIGHTS

    @cached_property
    def scaled(self) -> Array:
        values = np.array([point.value for point in self.points])
        return np.asarray(np.log(values) if self.log else values.clip(-_LARGEST, _LARGEST))

    @property
    def spread(self) -> float:
        """From night to night. It is relative under `log`."""
        spread = spread_in_sequence(self.scaled)
        return math.expm1(min(spread, 100)) if self.log else spread

    @property
    def can_drift(self) -> bool:
        return self.is_long_enough and bool(np.ptp(self.scaled))

    def unscaled(self, level: float) -> float:
        return math.exp(min(level, math.log(_LARGEST))) if self.log else level

    def shifts(self, among: int) -> list[Shift]:
        """`among` is how many of the recipe's series could have a finding."""
        return find_shifts(self.scaled, self.worse, self._least, among) if self.can_drift else []

    @property
    def would_show(self) -> list[float]:
        """The size of a step and of a slide that would be found. They are relative under `log`."""
        sizes = [size + self._least for size in sensitivity(self.scaled)]
        return [math.expm1(min(size, 100)) for size in sizes] if self.log else sizes

    @property
    def _least(self) -> float:
        # What should be 0 is left with the rounding of the numbers it came from, which are near 1.
        size = 1.0 if self.log else max(statistics.median(np.abs(self.scaled).tolist()), 1.0)
        tolerance = math.log1p(self.tolerance) if self.log else self.tolerance
        return max(RELATIVE_FLOOR * size, tolerance)


def comparable(runs: Mapping[date, Sequence[StoredRun]]) -> dict[date, StoredRun]:
    """Each night's first whole run, of those that trained what the newest did, on its hardware.

    `runs` are first attempts, oldest first. A night is run again because of how it went, so a later
    run of it would bias the series. So would leaving out the nights that failed.
    """
    usable = [
        (night, run)
        for night, started in runs.items()
        for run in started
        if run.trigger == "nightly" and run.whole and not run.overridden and run.distrusted is None
    ]
    firsts: dict[date, StoredRun] = {}
    for night, run in usable:
        newest = usable[-1][1]
        if (run.fingerprint, run.hardware) == (newest.fingerprint, newest.hardware):
            firsts.setdefault(night, run)
    return dict(list(firsts.items())[first_kept(len(firsts)) :])


def first_kept(count: int) -> int:
    """Old nights go in batches. A start that moved every morning would be a new test each time."""
    return max(math.ceil((count - MAX_NIGHTS) / DROPPED_AT_ONCE), 0) * DROPPED_AT_ONCE


def series_of(nights: Sequence[Night], store: Store) -> list[Series]:
    """Those of the checks that the recipe has now, then step time. `nights` are oldest first."""
    if not nights:
        return []
    return [*_quality(nights), _step_time(nights, store)]


def _quality(nights: Sequence[Night]) -> Iterator[Series]:
    results: dict[Measure, dict[date, tuple[Night, CheckResult]]] = {}
    for night in nights:
        for check in night.record.checks:
            if measure := measure_of(check.check):
                results.setdefault(measure, {}).setdefault(night.date, (night, check))
    current = next((night.record.checks for night in reversed(nights) if night.record.checks), [])
    for check in current:
        measure = measure_of(check.check)
        if measure is None or not (found := results.pop(measure, None)):
            continue
        text = title = check.check
        metric = metric_of([result for _, result in found.values()])
        if metric and metric not in text:
            title = f"{metric} in {text}"
        kinds: list[tuple[Literal["value", "margin", "body"], str, int]] = [
            ("margin", f"margin of {text}", _LATE) if measure.is_margin else ("value", title, _LATE)
        ]
        if any(_has_body(result) for _, result in found.values()):
            kinds.append(("body", f"{title}, over the last 75% of steps", _BODY))
        for kind, name, look in kinds:
            values = [
                (n, own_value(result, measure, n.record, look)) for n, result in found.values()
            ]
            points = _without_replays(_finite(values, measure.log))
            yield Series(kind, name, text, points, measure.worse, measure.log, measure.tolerance)


def _has_body(check: CheckResult) -> bool:
    """The looks of a check on listed steps are single steps, which do not overlap."""
    looks = check.baseline
    return len(looks) > _BODY and looks[_BODY].first_step < looks[_LATE].first_step


def _finite(values: Sequence[tuple[Night, float | None]], log: bool) -> list[Point]:
    return [
        Point(night, value)
        for night, value in values
        if value is not None and math.isfinite(value) and (value > 0 or not log)
    ]


def _without_replays(points: list[Point]) -> list[Point]:
    """A seed that gives its value again is no new evidence, and would understate the spread."""
    firsts: dict[tuple[int, float], Point] = {}
    for point in points:
        firsts.setdefault((point.night.record.seed, point.value), point)
    return list(firsts.values())


def _step_time(nights: Sequence[Night], store: Store) -> Series:
    newest = nights[-1].record
    if metric := next(iter(_step_times(newest, store)), None):
        values = [(night, _step_times(night.record, store).get(metric)) for night in nights]
        points = _finite(values, log=True)
        # A metric that is new to the trainer takes over once it has nights enough.
        if len(points) >= min(len(nights), MIN_NIGHTS):
            name = f"Seconds a step, the median of {metric}"
            return Series("logged time", name, None, points, 1, True, LEAST_SLOWDOWN, metric)
    # Runs of one fingerprint take the same number of steps.
    steps = max(Schedule().steps_done(store.history(newest.id)), 1)
    points = _finite([(night, night.record.seconds / steps) for night in nights], log=True)
    return Series(
        "wall time", "Seconds a step, by the wall clock", None, points, 1, True, LEAST_SLOWDOWN
    )


def _step_times(record: RunRecord, store: Store) -> dict[str, float]:
    """An older record lacks them, and its whole history is slow to unpack."""
    kept = record.sketch.step_times
    return step_times_of(store.history(record.id)) if kept is None else kept
