"""Reads one window from the judged runs and from the baseline's, or says what is missing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from check_metrics.baseline import MIN_RUNS
from check_metrics.history import History, Series
from check_metrics.language.measure import Measurer
from check_metrics.language.nodes import BaselineCheck
from check_metrics.language.windows import Everything, Range, follows_the_run
from check_metrics.pace import Pace
from check_metrics.schedule import Schedule
from check_metrics.verdict import Reading, Status, attempt_label


class CannotCompare(Exception):
    """A run fails this way if it is NaN or infinite, and `readings` then say where."""

    def __init__(self, status: Status, reason: str, readings: Sequence[Reading] = ()) -> None:
        super().__init__(status, reason)
        self.status, self.reason, self.readings = status, reason, tuple(readings)


@dataclass(frozen=True)
class Aligned:
    """Each run's whole series, and its points in the window, with the baseline's runs first."""

    windows: list[Series]
    baseline: list[Series]
    judged: list[Series]


def require_runs(baseline: Sequence[History], remedy: str) -> None:
    if len(baseline) < MIN_RUNS:
        count = f"The baseline has {len(baseline)} of the {MIN_RUNS} runs it needs. "
        raise CannotCompare("incomplete", (count if baseline else "") + remedy)


def align(
    node: BaselineCheck,
    attempts: Sequence[History],
    baseline: Sequence[History],
    schedule: Schedule,
    remedy: str,
) -> Aligned:
    """`remedy` is what to tell the user when the baseline is what falls short."""
    metric, window = node.metric, node.window
    known = [series for run in baseline if isinstance(series := run.get(metric), dict) and series]
    if isinstance(window, Everything):
        # The whole curve starts where the baseline's does.
        start = min((next(iter(series)) for series in known), default=0)
        window = Range(max(start, schedule.first_step), 0)
    final = schedule.final_step(metric)
    ends = [next(reversed(series)) for series in known]
    length_is_assumed = final is None and bool(ends) and follows_the_run(window)
    if length_is_assumed:
        final = max(min(ends), schedule.first_step)
        schedule = replace(schedule, final_steps={**schedule.final_steps, metric: final})
    node = replace(node, window=window)

    judged = [_Read(node, run, schedule, final) for run in attempts]
    for index, read in enumerate(judged):
        if read.measurer.non_finite:
            reason = attempt_label(index) + read.measurer.non_finite[0]
            raise CannotCompare("fail", reason, read.measurer.readings)
    for index, read in enumerate(judged):
        if read.fault:
            raise CannotCompare("incomplete", attempt_label(index) + read.fault)
    require_runs(baseline, remedy)
    reference = [_Read(node, run, schedule, final) for run in baseline]
    for number, read in enumerate(reference, start=1):
        if read.fault:
            raise CannotCompare("incomplete", f"Baseline run {number}: {read.fault} {remedy}")
    if length_is_assumed:
        _require_no_longer(judged, max(ends))
    windows = [read.points for read in reference + judged]
    return Aligned(windows, [read.series for read in reference], [read.series for read in judged])


class _Read:
    """One run's points in the window, with the run cut off at the final step."""

    def __init__(
        self, node: BaselineCheck, run: History, schedule: Schedule, final: int | None
    ) -> None:
        self.measurer = Measurer(run, schedule)
        self.series: Series = self.measurer.series(node.metric) or {}
        self.points: Series = {}
        if self.series:
            # A trainer that ends a whole rollout logs its last point just past the final step.
            overshoots = schedule.overshoots(node.metric, self.series)
            limit = math.inf if final is None or overshoots else final
            cut = {step: value for step, value in self.series.items() if step <= limit}
            self.measurer.history = History._from_clean({node.metric: cut})
            self.points = self.measurer.points(node.metric, node.window) or {}
        self.fault = next(iter(self.measurer.non_finite + self.measurer.missing), None)
        if node.log and not self.fault and (least := min(self.points.values())) <= 0:
            self.fault = f"{node.metric!r} reaches {least:g}, but log=True needs values above 0."


def _require_no_longer(judged: list[_Read], baseline_end: int) -> None:
    for index, read in enumerate(judged):
        end = next(reversed(read.series))
        if end >= baseline_end + Pace(read.series).longest_gap(len(read.series) - 1):
            raise CannotCompare(
                "incomplete",
                f"{attempt_label(index)}The run goes on to step {end}, and the baseline ends at "
                f"step {baseline_end}. Give max_steps (--max-steps) to judge only that far.",
            )
