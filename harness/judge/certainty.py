"""Whether a check has failed for good, whatever the run still logs.

A `fail` on part of a history is not enough: a mean may recover, and a window may move on. Nor is
any comparison with a baseline, since each look at a live run is one more chance of a false alarm.
"""

import math
from itertools import pairwise

from check_metrics import CheckError, History
from check_metrics.language import nodes
from check_metrics.language.evaluate import evaluate
from check_metrics.language.windows import Everything, First, Last, Listed, Range, Window, select
from check_metrics.schedule import Schedule
from harness.runs.plan import RunPlan

_CEILINGS, _FLOORS = ("<", "<="), (">", ">=")


def broken_check(plan: RunPlan, history: History) -> str | None:
    """The first gating check that has failed for good."""
    for entry, check in zip(plan.recipe.checks, plan.checks, strict=True):
        if not entry.advisory and fails_for_good(check, history, plan.schedule):
            return entry.check
    return None


def has_last_step(plan: RunPlan, history: History) -> bool:
    return plan.schedule.max_steps is not None and not plan.schedule.shortfall(history)


def fails_for_good(check: nodes.Check, history: History, schedule: Schedule) -> bool:
    so_far = _SoFar(history, schedule)
    if any(so_far.is_not_finite(read) for read in nodes.reads_of(check)):
        return True
    try:
        return isinstance(check, nodes.Condition) and so_far.refutes(check)
    except CheckError:
        return False  # The verdict reports it.


class _SoFar:
    def __init__(self, history: History, schedule: Schedule) -> None:
        self._history, self._schedule = history, schedule

    def is_not_finite(self, read: nodes.Read) -> bool:
        series, final = self._history.get(read.metric), self._schedule.final_step(read.metric)
        window = _window_of(read)
        if not (isinstance(series, dict) and series and window and self._keeps_its_points(read)):
            return False
        if isinstance(read, nodes.Logged) or getattr(read, "function", None) == "len":
            return False  # These ask only which steps there are.
        if isinstance(read, nodes.BaselineCheck):
            if final is None:
                return False  # The baseline decides where its window ends.
            if isinstance(window, Everything):
                window = Range(self._schedule.first_step, final + 1)
        points = select(read.metric, series, window, self._schedule).points
        return not all(map(math.isfinite, points.values()))

    def refutes(self, condition: nodes.Condition) -> bool:
        match condition:
            case nodes.Logic("and", parts):
                return any(map(self.refutes, parts))
            case nodes.Logic("or", parts):
                return all(map(self.refutes, parts))
            case nodes.Comparison(operands, operators) if len(operators) > 1:
                links = zip(pairwise(operands), operators, strict=True)
                return any(self.refutes(nodes.Comparison(pair, (sign,))) for pair, sign in links)
        settled = self._is_settled(condition) or self._can_only_worsen(condition)
        return settled and evaluate("", condition, self._history, self._schedule).status == "fail"

    def _can_only_worsen(self, condition: nodes.Condition) -> bool:
        """A `max` under a ceiling, or a `min` over a floor."""
        if not isinstance(condition, nodes.Comparison):
            return False
        (left, right), (sign,) = condition.operands, condition.operators
        if sign not in _CEILINGS + _FLOORS:
            return False
        lesser, greater = (left, right) if sign in _CEILINGS else (right, left)
        return any(
            isinstance(side, nodes.Reduction)
            and side.function == extreme
            and self._keeps_its_points(side)
            and self._is_settled(bound)
            for side, extreme, bound in ((lesser, "max", greater), (greater, "min", lesser))
        )

    def _keeps_its_points(self, read: nodes.Read) -> bool:
        """Whether a point that is in its window now will be in it at the end."""
        match _window_of(read):
            case Last():
                return self._schedule.final_step(read.metric) is not None
            case Range(start=start):
                return start >= 0
        return True

    def _is_settled(self, node: nodes.Number | nodes.Condition) -> bool:
        """Whether each metric has moved past the steps that this reads, or has come to its end."""
        for read in nodes.reads_of(node):
            series, end = self._history.get(read.metric), self._end_of(_window_of(read))
            if not (isinstance(series, dict) and series):
                return False
            latest, final = next(reversed(series)), self._schedule.final_step(read.metric)
            if not ((end is not None and latest > end) or (final is not None and latest >= final)):
                return False
        return True

    def _end_of(self, window: Window | None) -> int | None:
        match window:
            case Listed(steps):
                return max(steps)
            case First(count):
                return self._schedule.first_step + count - 1
            case Range(start, end) if start >= 0 and end > 0:
                return end - 1
        return None


def _window_of(read: nodes.Read) -> Window | None:
    match read:
        case nodes.Point(step=step) | nodes.Logged(step=int(step)):
            return Listed((step,))
        case nodes.Reduction(window=window) | nodes.BaselineCheck(window=window):
            return window
    return None  # A lone number can be written again.
