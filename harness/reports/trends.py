"""A check's value from night to night.

A check can read several things, such as the end and the body of a curve. Each that turned a night
red gets a trend of its own, and a night is drawn red only in the trend of what decided it.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from check_metrics import History
from check_metrics.language.windows import describe_span
from check_metrics.verdict import BaselineEvidence, CheckResult
from harness.reports.render import sign_of
from harness.runs.curves.figures import deciding_value, limit_within_range
from harness.runs.record import RunRecord
from harness.tools.drift.measures import bounds_of, measure_of, metric_of, same_check, side_of

Point = dict[str, Any]
NOT_FINITE = "NaN or infinite"
MAX_RED_TRENDS = 3
# A metric that records do not keep comes from whole histories, which are slow to unpack.
MAX_HISTORIES = 21

_RED = ("fail", "suspect")
_NAN_IN_WORDS = re.compile(r"\b(nan|inf|infinit[ey])\b", re.IGNORECASE)
_Night = tuple[RunRecord, CheckResult]


@dataclass(frozen=True)
class Trend:
    """`look` is its place among the check's own looks, where 0 is the check's usual value."""

    subject: str
    points: list[Point]
    look: int | None = None


def trends_of(
    text: str, verdicts: Sequence[RunRecord], history_of: Callable[[str], History], looks: set[int]
) -> list[Trend]:
    """What decided the latest red night comes first. `looks` are wanted in any case."""
    checks = ((record, same_check(text, record)) for record in verdicts)
    nights = [(record, check) for record, check in checks if check is not None]
    if any(check.baseline for _, check in nights):
        trends = list(_of_baseline_check(nights, history_of, looks))
    else:
        trends = list(_of_fixed_check(nights))
    judged = {record.id for record, _ in nights}
    broke_off = [_gap(record) for record in verdicts if record.cause and record.id not in judged]
    return [replace(trend, points=in_order(trend.points + broke_off)) for trend in trends]


def point_of(record: RunRecord, **drawn: object) -> Point:
    when, sign = record.started.isoformat(), sign_of(record).style
    return {"id": record.id, "when": when, "sign": sign, **drawn}


def in_order(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda point: point["when"])


def _of_baseline_check(
    nights: list[_Night], history_of: Callable[[str], History], looks: set[int]
) -> Iterator[Trend]:
    deciders: dict[object, _Night] = {}
    for record, check in reversed(nights):
        if check.status in _RED and check.decided_on and len(deciders) < MAX_RED_TRENDS:
            look = _own_look(check)
            deciders.setdefault(_decider(check) if look is None else look, (record, check))
    for key in dict.fromkeys([*deciders, 0, *sorted(looks)]):
        if isinstance(key, int):
            yield _of_look(key, nights)
        else:
            yield _of_other_metric(deciders[key], nights, history_of)


def _own_look(check: CheckResult) -> int | None:
    """Which of the looks that it keeps every night decided. None if another metric did."""
    deciding = check.deciding_look
    return next((index for index, look in enumerate(check.baseline) if look is deciding), None)


def _decider(check: CheckResult) -> tuple[str, tuple[int, int]] | None:
    return (check.readings[0].metric, check.decided_on) if check.decided_on else None


def _of_look(index: int, nights: list[_Night]) -> Trend:
    points, subject = [], ""
    metric = metric_of([check for _, check in nights]) or "the main metric"
    for record, check in nights:
        if index >= len(check.baseline):
            points.append(_gap(record, check))
            continue
        look = check.baseline[index]
        decided = check.status in _RED and _own_look(check) == index
        points.append(_against_baseline(record, check, look, fmean(look.values), decided))
        subject = _subject(metric, look.window)
    return Trend(subject, points, index)


def _of_other_metric(
    latest: _Night, nights: list[_Night], history_of: Callable[[str], History]
) -> Trend:
    """The nights near those that it decided, against the baseline of the latest of them."""
    decider, healthy = _decider(latest[1]), latest[1].other_look
    assert decider is not None
    metric, (first, last) = decider
    reds = [i for i, (_, c) in enumerate(nights) if c.status in _RED and _decider(c) == decider]
    others = [index for index in range(len(nights)) if index not in reds]
    others.sort(key=lambda index: min(abs(index - red) for red in reds))
    points = []
    for index in reds + others[:MAX_HISTORIES]:
        record, check = nights[index]
        if index in reds and check.other_look:
            points.append(_against_baseline(record, check, check.other_look, math.nan, True))
            continue
        logged = history_of(record.id).get(metric, {})
        series = logged if isinstance(logged, dict) else {last: logged}
        values = [v for step, v in series.items() if first <= step <= last and math.isfinite(v)]
        mean = sum(values) / len(values) if values else math.nan
        points.append(_point(record, check, mean, index in reds) | _band(healthy))
    return Trend(_subject(metric, (first, last)), points)


def _against_baseline(
    record: RunRecord, check: CheckResult, look: BaselineEvidence, value: float, decided: bool
) -> Point:
    point = _point(record, check, deciding_value(check, look) if decided else value, decided)
    limits = {"thresholds": limit_within_range(check, look)} if decided else {}
    return point | _band(look) | limits


def _band(look: BaselineEvidence | None) -> Point:
    return {"band": [look.low, look.high]} if look and math.isfinite(look.high - look.low) else {}


def _subject(metric: str, window: tuple[int, int]) -> str:
    return f"{metric}, {'at' if window[0] == window[1] else 'mean of'} {describe_span(*window)}"


def _of_fixed_check(nights: list[_Night]) -> Iterator[Trend]:
    """A verdict keeps the value of the first comparison in `a and b`. The sketch has the rest."""
    parts = {record.id: _deciding_part(record, check) for record, check in nights}
    for part in dict.fromkeys([*filter(None, reversed(parts.values())), 0]):
        points, subject = [], ""
        for record, check in nights:
            marks = record.sketch.marks.get(check.check, []) if part else []
            if not part:
                value, thresholds = _value(check), _thresholds(check, record)
            elif part < len(marks):
                mark = marks[part]
                value, thresholds = mark.level, mark.thresholds
                subject = f"{mark.metric}, {describe_span(mark.first, mark.last)}"
            else:
                value, thresholds = None, []
            # A comparison that fails has a margin, unless it read a NaN.
            is_nan = check.status == "fail" and check.margin is None and _met_nan(check, record)
            point = _point(record, check, None if is_nan else value, parts[record.id] == part)
            points.append(point | {"thresholds": thresholds})
        yield Trend(subject, points, None if part else 0)


def _deciding_part(record: RunRecord, check: CheckResult) -> int:
    """The first mark that is as far from its threshold as the check missed by."""
    if check.status != "fail" or check.margin is None:
        return 0
    for index, mark in enumerate(record.sketch.marks.get(check.check, [])):
        distances = [] if mark.level is None else [abs(mark.level - t) for t in mark.thresholds]
        if any(math.isclose(distance, -check.margin) for distance in distances):
            return index
    return 0


def _value(check: CheckResult) -> float | None:
    measure = measure_of(check.check)
    if not (measure and measure.bound_side):
        return check.value
    if check.value is None or check.margin is None:
        return None
    return check.value + measure.bound_side * check.margin


def _thresholds(check: CheckResult, record: RunRecord) -> list[float]:
    """In the units of the check's value, which may be a difference or a ratio."""
    if bounds := bounds_of(check.check):
        return list(bounds)
    marks = (mark for mark in record.sketch.marks.get(check.check, []) if mark.level == check.value)
    if levels := [level for mark in marks for level in mark.thresholds]:
        return levels
    side = side_of(check.check)
    if side and check.value is not None and check.margin is not None:
        return list(filter(math.isfinite, [check.value + side * check.margin]))
    return []


def _point(record: RunRecord, check: CheckResult, value: float | None, decided: bool) -> Point:
    if value is None or not math.isfinite(value):
        return _gap(record, check)
    sign = "elsewhere" if check.status in _RED and not decided else check.status
    return {"id": record.id, "when": record.started.isoformat(), "sign": sign, "value": value}


def _gap(record: RunRecord, check: CheckResult | None = None) -> Point:
    """A night with no number keeps its place, and says why it has none."""
    met_nan = check is not None and _met_nan(check, record)
    return point_of(record, value=None, gap=NOT_FINITE if met_nan else "no value")


def _met_nan(check: CheckResult, record: RunRecord) -> bool:
    if not math.isfinite(check.value or 0) or _NAN_IN_WORDS.search(check.message):
        return True
    curves = (record.sketch.curves.get(reading.metric) for reading in check.readings)
    return any(not math.isfinite(y) for curve in curves if curve for _, y in curve.points())
