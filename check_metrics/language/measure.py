"""Computes the numbers in a check, and keeps a record of what was read and what was wrong."""

import math
import statistics
from dataclasses import dataclass, field

from check_metrics.errors import CheckError, did_you_mean
from check_metrics.history import History, Series, json_number
from check_metrics.language import nodes
from check_metrics.language.operators import as_written, calculate, could_tie_in_float32
from check_metrics.language.windows import Listed, Selection, Window, select
from check_metrics.schedule import Schedule
from check_metrics.verdict import Reading

MIN_POINTS_TO_CALL_CONSTANT = 3


@dataclass
class Measurer:
    """Numbers come back as None where evidence is missing or not finite; the lists say why."""

    history: History
    schedule: Schedule
    as_written: bool = False
    readings: list[Reading] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    non_finite: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def number(self, node: nodes.Number) -> float | None:
        match node:
            case nodes.Constant(value):
                return value
            case nodes.LoneNumber(metric):
                return self._lone_number(metric)
            case nodes.Point(metric, step):
                points = self.points(metric, Listed((step,)))
                return None if points is None else self._restored(points[step])
            case nodes.Reduction(function="len"):
                return self._count(node)
            case nodes.Reduction():
                return self._reduction(node)
            case nodes.Arithmetic(symbol, operands):
                values = [value for value in map(self.number, operands) if value is not None]
                if len(values) < len(operands):
                    return None
                return self._finite(calculate(symbol, values))

    def points(self, metric: str, window: Window) -> Series | None:
        """The points of a window, if it is filled and they are all finite."""
        selection = self._select(metric, window)
        if selection is None:
            return None
        if selection.lack:
            self.missing.append(selection.lack)
        if bad := [step for step, value in selection.points.items() if not math.isfinite(value)]:
            others = f", and not finite at {len(bad) - 1} more" if len(bad) > 1 else ""
            value = json_number(selection.points[bad[0]])
            self.non_finite.append(f"{metric!r} is {value} at step {bad[0]}{others}.")
        if selection.lack or bad:
            return None
        values = set(selection.points.values())
        if len(values) == 1 and len(selection.points) >= MIN_POINTS_TO_CALL_CONSTANT:
            doubt = " Is it being measured?" if values == {0} else ""
            self.remarks.append(f"{metric!r} is constant at {values.pop():.6g}.{doubt}")
        return selection.points

    def logged(self, metric: str) -> Series | float | None:
        found = self.history.get(metric)
        if found is None:
            hint = did_you_mean(metric, self.history)
            self.missing.append(f"No metric {metric!r} was logged.{hint}")
        elif found == {}:
            self.missing.append(f"{metric!r} has no points.")
            return None
        return found

    def series(self, metric: str) -> Series | None:
        found = self.logged(metric)
        if isinstance(found, float):
            raise CheckError(
                f"{metric!r} is one number, with no steps. Compare it directly: data[{metric!r}]."
            )
        return found

    def _select(self, metric: str, window: Window) -> Selection | None:
        series = self.series(metric)
        if series is None:
            return None
        selection = select(metric, series, window, self.schedule)
        if steps := list(selection.points):
            self.readings.append(Reading(metric, steps[0], steps[-1], len(steps)))
        return selection

    def _lone_number(self, metric: str) -> float | None:
        found = self.logged(metric)
        if found is None:
            return None
        if isinstance(found, dict):
            raise CheckError(
                f"{metric!r} is a series, and a comparison needs one number. "
                f"Reduce it, as in mean(data[{metric!r}], last=20), or name a step."
            )
        self.readings.append(Reading(metric, None, None, 1))
        if not math.isfinite(found):
            self.non_finite.append(f"{metric!r} is {json_number(found)}.")
            return None
        return self._restored(found)

    def _count(self, node: nodes.Reduction) -> int | None:
        # A check counts points to ask about holes, so a hole is no missing evidence here.
        selection = self._select(node.metric, node.window)
        if selection is None:
            return None
        if selection.lack and self.schedule.shortfall(self.history):
            self.missing.append(selection.lack)
            return None
        return len(selection.points)

    def _reduction(self, node: nodes.Reduction) -> float | None:
        points = self.points(node.metric, node.window)
        threshold = 0.0 if node.threshold is None else self.number(node.threshold)
        if points is None or threshold is None:
            return None
        values = [self._restored(value) for value in points.values()]
        if node.ignore_top_p:
            values = sorted(values)[: max(int(len(values) * (1 - node.ignore_top_p)), 1)]
        match node.function:
            case "mean":
                return statistics.mean(values)
            case "median":
                return self._finite(statistics.median(values))
            case "min":
                return min(values)
            case "max":
                return max(values)
        return sum(_reaches(value, threshold) for value in values) / len(values)

    def _restored(self, value: float) -> float:
        return as_written(value) if self.as_written else value

    def _finite(self, value: float) -> float | None:
        if math.isfinite(value):
            return value
        self.non_finite.append("The arithmetic divides by zero or overflows.")
        return None


def _reaches(value: float, threshold: float) -> bool:
    return value >= threshold or (
        could_tie_in_float32(value, threshold) and as_written(value) == threshold
    )
