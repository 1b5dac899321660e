"""Puts a run's checks on its curves: the windows that they read, and their thresholds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from check_metrics import CheckError, History
from check_metrics.controls import is_control_metric, prefix_of
from check_metrics.judge import Judge
from check_metrics.language import nodes
from check_metrics.language.measure import Measurer
from check_metrics.language.operators import calculate
from check_metrics.language.parser import parse
from check_metrics.verdict import CheckResult
from harness.runs.curves.sketch import Band, Curve, Mark, Sketch, curves_of
from harness.runs.curves.step_time import step_times_of

_UNDO = {"+": "-", "-": "+", "*": "/", "/": "*"}
_WORSE_SIDE = {"not_below_baseline": -1, "not_above_baseline": 1}
# A window that ends before it starts is drawn as none, with thresholds right across.
_NO_WINDOW = (0, -1)


def sketch_of(history: History, judge: Judge, results: Sequence[CheckResult]) -> Sketch:
    """`results` are the checks of the verdict that this attempt shares."""
    try:
        parsed = {result.check: parse(result.check, judge.schedule) for result in results}
        marks = _all_marks(history, judge, results, parsed)
    except CheckError:
        # The verdict already tells of the fault, and the curves are still worth seeing.
        parsed, marks = {}, {}
    read = [reading.metric for result in results for reading in result.readings]
    read += [mark.metric for of_check in marks.values() for mark in of_check]
    curves = curves_of(history, [*nodes.metrics_of(*parsed.values()), *read])
    for of_check in marks.values():
        if any(is_control_metric(mark.metric) for mark in of_check):
            own = of_check[0]
            if isinstance(series := history.get(own.metric), dict):
                curves[own.metric] = Curve.of(series, range(own.first, own.last + 1))
    bands = {
        metric: Band.of([s for run in judge.baseline if isinstance(s := run.get(metric), dict)])
        for metric in curves
    }
    return Sketch(
        curves=curves,
        bands={metric: band for metric, band in bands.items() if band},
        final_steps={m: step for m in curves if (step := judge.schedule.final_step(m))},
        marks=marks,
        step_times=step_times_of(history),
    )


def _all_marks(
    history: History, judge: Judge, results: Sequence[CheckResult], parsed: dict[str, nodes.Check]
) -> dict[str, list[Mark]]:
    marks = {
        text: list(_Marker(history, judge).condition(node))
        for text, node in parsed.items()
        if not isinstance(node, nodes.BaselineCheck)
    }
    for result in results:
        if isinstance(node := parsed[result.check], nodes.ControlCheck):
            marks[result.check] = [
                _mark(prefix + read.metric, read.first_step or 0, read.last_step or 0, None, [])
                for read in result.readings[:1]
                for prefix in ("", prefix_of(node.control))
            ]
        elif isinstance(node, nodes.EveryMetricCheck | nodes.FiniteCheck):
            # Of the many metrics that these read, the first is the one that decided.
            window = result.decided_on or _NO_WINDOW
            marks[result.check] = [_mark(r.metric, *window, None, []) for r in result.readings[:1]]
    if len(marks) < len(parsed):
        # Pooled attempts are held to no one level. A lone run is: beyond it, it is suspect.
        gating = [result.check for result in results if not result.advisory]
        advisory = [result.check for result in results if result.advisory]
        joint = {result.check: result for result in results}
        for alone in judge.verdict([history], gating, advisory).checks:
            if isinstance(node := parsed[alone.check], nodes.BaselineCheck):
                steps = joint[alone.check].decided_on or alone.decided_on
                marks[alone.check] = list(_baseline_marks(node, alone, steps, history, judge))
    return marks


def _baseline_marks(
    node: nodes.BaselineCheck,
    alone: CheckResult,
    window: tuple[int, int] | None,
    history: History,
    judge: Judge,
) -> Iterator[Mark]:
    """`window` is the one that decided the verdict, which reruns may have moved."""
    look = next((one for one in alone.baseline if one.window == window), None)
    if look is None or alone.margin is None:
        yield from _Marker(history, judge).whole_curve(node.metric, [])
        return
    level, side = look.values[0], _WORSE_SIDE.get(node.function, math.copysign(1, look.deviations))
    if node.log:
        threshold = calculate("*" if side > 0 else "/", [level, 1 + alone.margin])
    else:
        threshold = level + side * alone.margin
    thresholds = [threshold] if window == alone.decided_on else []
    yield _mark(node.metric, look.first_step, look.last_step, level, thresholds)


@dataclass(frozen=True)
class _Marker:
    history: History
    judge: Judge

    def condition(self, node: object) -> Iterator[Mark]:
        if isinstance(node, nodes.Logic):
            for operand in node.operands:
                yield from self.condition(operand)
        elif isinstance(node, nodes.Comparison):
            for left, right in pairwise(node.operands):
                subject, bound = (left, right) if nodes.metrics_of(left) else (right, left)
                yield from self._held_to(subject, self._values(bound))
                yield from self._held_to(bound, [])

    def whole_curve(self, metric: str, thresholds: list[float]) -> Iterator[Mark]:
        """For a run that never reached the window."""
        if isinstance(series := self.history.get(metric), dict) and series:
            yield _mark(metric, *_NO_WINDOW, None, thresholds)

    def _held_to(self, node: nodes.Number, targets: list[float]) -> Iterator[Mark]:
        """Undoes arithmetic down to the first level read: `a - b > 0.2` holds a to `b + 0.2`."""
        match node:
            case nodes.Reduction(function="len"):
                yield from self._window(node, [], is_level=False)
            case nodes.Reduction(threshold=threshold) if threshold is not None:
                yield from self._window(node, self._values(threshold), is_level=False)
            case nodes.Reduction() | nodes.Point():
                yield from self._window(node, targets, is_level=True)
            case nodes.Arithmetic("abs", (inner,)):
                yield from self._held_to(inner, [sign * t for t in targets for sign in (-1, 1)])
            case nodes.Arithmetic("negative", (inner,)):
                yield from self._held_to(inner, [-target for target in targets])
            case nodes.Arithmetic(symbol, (left, right)):
                subject, other = (left, right) if nodes.metrics_of(left) else (right, left)
                known = self._values(other) if symbol in _UNDO else []
                solved = [
                    calculate(symbol, [value, target])
                    if subject is right and symbol in "-/"
                    else calculate(_UNDO[symbol], [target, value])
                    for value in known
                    for target in targets
                ]
                yield from self._held_to(subject, solved)
                yield from self._held_to(other, [])

    def _window(
        self, node: nodes.Reduction | nodes.Point, thresholds: list[float], is_level: bool
    ) -> Iterator[Mark]:
        measurer = Measurer(self.history, self.judge.schedule)
        level = measurer.number(node)
        if not measurer.readings:
            yield from self.whole_curve(node.metric, thresholds)
            return
        first, last = measurer.readings[0].first_step, measurer.readings[0].last_step
        yield _mark(node.metric, first or 0, last or 0, level if is_level else None, thresholds)

    def _values(self, node: nodes.Number) -> list[float]:
        value = Measurer(self.history, self.judge.schedule).number(node)
        return [] if value is None else [value]


def _mark(metric: str, first: int, last: int, level: float | None, thresholds: list[float]) -> Mark:
    return Mark(
        metric=metric,
        first=first,
        last=last,
        level=level if level is not None and math.isfinite(level) else None,
        thresholds=[threshold for threshold in thresholds if math.isfinite(threshold)],
    )
