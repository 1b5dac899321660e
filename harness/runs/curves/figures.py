"""Chooses what goes into each of a run's plots, for the page and the terminal alike."""

from dataclasses import dataclass

from check_metrics.controls import is_control_metric
from check_metrics.verdict import CheckResult
from harness.runs.curves.sketch import Mark, Sketch, reward_pairs


@dataclass(frozen=True)
class Figure:
    """The first metric is the one that the check is about, and the one that gets a band."""

    metrics: list[str]
    marks: list[Mark]
    steps: tuple[int, int] | None = None  # the only ones to show


def figure_of(check: CheckResult, sketch: Sketch) -> Figure | None:
    """None for a check that read no curve. Raw and filtered reward always come together."""
    marks = sketch.marks.get(check.check, [])
    named = [mark.metric for mark in marks]
    # A control check is drawn by the one metric that is furthest from its twin.
    steps = (marks[0].first, marks[0].last) if any(map(is_control_metric, named)) else None
    if not (steps or (marks and check.baseline)):
        named += [reading.metric for reading in check.readings]
    if not steps:
        named += [m for pair in reward_pairs(sketch.curves) if set(pair) & {*named} for m in pair]
    metrics = [metric for metric in dict.fromkeys(named) if metric in sketch.curves]
    if not marks:
        marks = [
            Mark(metric=reading.metric, first=reading.first_step, last=reading.last_step)
            for reading in check.readings
            if reading.first_step is not None and reading.last_step is not None
        ]
    return Figure(metrics, marks, steps) if metrics else None
