"""From which step a check had failed."""

import bisect
import math

from check_metrics import CheckResult, History
from check_metrics.language import nodes
from check_metrics.schedule import Schedule
from harness.execution.trial import Outcome
from harness.judge.certainty import fails_for_good


def onset(
    result: CheckResult, check: nodes.Check | None, outcome: Outcome, schedule: Schedule
) -> int | None:
    """None for a check of a lone number."""
    if result.parted_at is not None:
        return result.parted_at
    if result.baseline:
        return _departure(result, outcome)
    steps = [step for history in outcome.histories for step in _not_finite(result, history)]
    for history in outcome.histories:
        if check and (step := first_step_failed(check, history, schedule)) is not None:
            steps.append(step)
    # With no final step to go by, a window could have moved on until the run ended.
    ends = [reading.last_step for reading in result.readings if reading.last_step is not None]
    return min(steps, default=max(ends, default=None))


def _not_finite(result: CheckResult, history: History) -> list[int]:
    """The steps at which the check read NaN or infinity."""
    return [
        step
        for reading in result.readings
        if isinstance(series := history.get(reading.metric), dict)
        for step, value in series.items()
        if reading.covers(step) and not math.isfinite(value)
    ]


def first_step_failed(check: nodes.Check, history: History, schedule: Schedule) -> int | None:
    """The earliest step at which the history so far fails the check for good."""
    logged = {metric: history.get(metric) for metric in nodes.metrics_of(check)}
    curves = {metric: series for metric, series in logged.items() if isinstance(series, dict)}
    steps = sorted({step for series in curves.values() for step in series})

    def has_failed(last: int) -> bool:
        so_far = {m: {s: v for s, v in series.items() if s <= last} for m, series in curves.items()}
        return fails_for_good(check, History(logged | so_far), schedule)

    index = bisect.bisect_left(steps, True, key=has_failed)
    return steps[index] if index < len(steps) else None


def _departure(result: CheckResult, outcome: Outcome) -> int:
    explanation, metrics = outcome.record.explanation, {r.metric for r in result.readings}
    for departure in explanation.departures if explanation else ():
        if departure.metric in metrics:
            return departure.step
    return result.decided_on[0] if result.decided_on else result.baseline[0].first_step
