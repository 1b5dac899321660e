"""`all_finite(data)`: nothing that the run logged is NaN or infinite."""

import math

from check_metrics.controls import without_controls
from check_metrics.english import counted
from check_metrics.history import History, json_number
from check_metrics.language.measure import Measurer
from check_metrics.language.nodes import FiniteCheck
from check_metrics.schedule import Schedule
from check_metrics.verdict import CheckResult, Reading

MAX_METRICS_NAMED = 4


def all_finite(text: str, node: FiniteCheck, history: History, schedule: Schedule) -> CheckResult:
    """Its value is the number of metrics that are not finite. The earliest is named first."""
    measurer = Measurer(without_controls(history), schedule)
    wanted = [node.metric] if node.metric else [m for m in measurer.history if not node.ignores(m)]
    logged = {metric: found for metric in wanted if (found := measurer.logged(metric)) is not None}
    if not logged:
        message = " ".join(measurer.missing[:1]) or "No metric is left to check."
        return CheckResult(text, "incomplete", message=message)
    faults = []
    for metric, found in logged.items():
        points = found.items() if isinstance(found, dict) else [(None, found)]
        if broken := [(step, value) for step, value in points if not math.isfinite(value)]:
            (first, value), (last, _) = broken[0], broken[-1]
            where = "" if first is None else f" at step {first}"
            statement = f"{metric!r} is {json_number(value)}{where}."
            faults.append((Reading(metric, first, last, len(broken)), statement))
    if not faults:
        return CheckResult(text, "pass", 0, message=f"It read {counted(len(logged), 'metric')}.")
    faults.sort(key=lambda fault: math.inf if fault[0].first_step is None else fault[0].first_step)
    readings, statements = zip(*faults[:MAX_METRICS_NAMED], strict=True)
    more = len(faults) - MAX_METRICS_NAMED
    message = " ".join(statements) + f" The same goes for {more} more." * (more > 0)
    return CheckResult(text, "fail", len(faults), None, message, readings)
