"""Chooses what goes into each of a run's plots, for the page and the terminal alike."""

import math
from dataclasses import dataclass
from statistics import fmean

from check_metrics.controls import is_control_metric
from check_metrics.verdict import BaselineEvidence, CheckResult
from harness.runs.curves.sketch import Mark, Sketch, reward_pairs


@dataclass(frozen=True)
class Figure:
    """The first metric is the one that the check is about, and the one that gets a band."""

    metrics: list[str]
    marks: list[Mark]
    steps: tuple[int, int] | None = None  # the only ones to show
    healthy: tuple[float, float] | None = None  # the baseline's means over the first mark's window


def figure_of(check: CheckResult, sketch: Sketch) -> Figure | None:
    """None for a check that read no curve. Raw and filtered reward always come together."""
    marks = sketch.marks.get(check.check) or [
        Mark(metric=reading.metric, first=reading.first_step, last=reading.last_step)
        for reading in check.readings
        if reading.first_step is not None and reading.last_step is not None
    ]
    healthy = None
    if marks and (look := check.deciding_look) and math.isfinite(look.high - look.low):
        marks, healthy = [_on_what_decided(marks[0], check, look)], (look.low, look.high)
    named = [mark.metric for mark in marks]
    # A control check is drawn by the one metric that is furthest from its twin.
    steps = (marks[0].first, marks[0].last) if any(map(is_control_metric, named)) else None
    if not steps:
        named += [m for pair in reward_pairs(sketch.curves) if set(pair) & {*named} for m in pair]
    metrics = [metric for metric in dict.fromkeys(named) if metric in sketch.curves]
    return Figure(metrics, marks, steps, healthy) if metrics else None


def deciding_value(check: CheckResult, look: BaselineEvidence) -> float:
    """The attempts' mean, or the value of the one that failed the check alone."""
    return fmean(look.values) if check.value is None else check.value


def limit_within_range(check: CheckResult, look: BaselineEvidence) -> list[float]:
    """Several attempts can fail together inside the range of single runs. This is their limit."""
    value, side = deciding_value(check, look), math.copysign(1, look.deviations)
    if check or check.margin is None or not look.low <= value <= look.high:
        return []
    return [value * (1 + check.margin) ** side if look.log else value + side * check.margin]


def _on_what_decided(own: Mark, check: CheckResult, look: BaselineEvidence) -> Mark:
    """A stored mark is of its own attempt, and a verdict on several rests on them all."""
    thresholds = own.thresholds if len(look.values) == 1 else limit_within_range(check, look)
    level = deciding_value(check, look)
    return Mark(
        metric=own.metric,
        first=look.first_step,
        last=look.last_step,
        level=level if math.isfinite(level) else None,
        thresholds=thresholds,
    )
