"""Decides whether a condition holds on a history.

Nothing short-circuits: `a or b` needs the evidence for both, so neither can hide a dead metric.
"""

import math
import statistics
from dataclasses import dataclass
from itertools import pairwise

from check_metrics.history import History
from check_metrics.language import nodes
from check_metrics.language.measure import Measurer
from check_metrics.language.operators import COMPARISONS, as_written, could_tie_in_float32, margin
from check_metrics.language.windows import Range, describe_steps, select
from check_metrics.schedule import Schedule
from check_metrics.verdict import CheckResult, Status

NEIGHBOURS = 19
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


@dataclass(frozen=True)
class _Truth:
    """`holds` is None where the evidence cannot say."""

    holds: bool | None
    value: float | None = None
    margin: float | None = None
    statement: str = ""


def evaluate(
    text: str, condition: nodes.Condition, history: History, schedule: Schedule
) -> CheckResult:
    measurer = Measurer(history, schedule)
    truth = _truth(condition, measurer)
    status: Status
    if measurer.non_finite:
        status, reasons = "fail", measurer.non_finite + measurer.missing
    elif truth.holds is False:
        status = "fail"
        reasons = [truth.statement, *_neighbours(measurer), *measurer.missing]
    elif measurer.missing:
        status, reasons = "incomplete", measurer.missing
    else:
        # The table shows one value; any other that was measured is worth a line.
        status, reasons = "pass", [] if _is_plain(condition) else [truth.statement]
    return CheckResult(
        check=text,
        status=status,
        value=truth.value,
        margin=None if measurer.non_finite or status == "incomplete" else truth.margin,
        message=" ".join(dict.fromkeys(filter(None, reasons + measurer.remarks))),
        readings=tuple(dict.fromkeys(measurer.readings)),
    )


def _truth(condition: nodes.Condition, measurer: Measurer) -> _Truth:
    match condition:
        case nodes.Logged(metric, None):
            return _Truth(None) if measurer.logged(metric) is None else _found(metric, True, "")
        case nodes.Logged(metric, int(step)):
            series = measurer.series(metric)
            if series is None:
                return _Truth(None)
            shortfall = measurer.schedule.shortfall(measurer.history)
            if shortfall and step > next(reversed(series)):
                measurer.missing.append(shortfall)
                return _Truth(None)
            return _found(metric, step in series, f" at step {step}")
        case nodes.Comparison():
            return _comparison(condition, measurer)
        case nodes.Logic("not", (operand,)):
            inner = _truth(operand, measurer)
            holds = None if inner.holds is None else not inner.holds
            flipped = None if inner.margin is None else 0 - inner.margin
            return _Truth(holds, inner.value, flipped, inner.statement)
    assert isinstance(condition, nodes.Logic)
    return _joined(condition.operator, [_truth(part, measurer) for part in condition.operands])


def _found(metric: str, found: bool, where: str) -> _Truth:
    return _Truth(found, found, None, f"{metric!r} was {'' if found else 'not '}logged{where}.")


def _joined(operator: str, parts: list[_Truth]) -> _Truth:
    decisive = operator == "or"
    outcomes = {part.holds for part in parts}
    holds = decisive if decisive in outcomes else None if None in outcomes else not decisive
    margins = [part.margin for part in parts if part.margin is not None and part.holds == holds]
    tightest = (max if decisive else min)(margins, default=None)
    statement = " ".join(part.statement for part in parts if part.statement)
    return _Truth(holds, parts[0].value, tightest, statement)


def _comparison(node: nodes.Comparison, measurer: Measurer) -> _Truth:
    values = [measurer.number(operand) for operand in node.operands]
    links = []
    for symbol, ((a, left), (b, right)) in zip(
        node.operators, pairwise(zip(node.operands, values, strict=True)), strict=True
    ):
        if left is None or right is None:
            links.append(
                _already_broken(a, symbol, right, measurer)
                or _already_broken(b, _MIRRORED[symbol], left, measurer)
                or _Truth(None)
            )
            continue
        if could_tie_in_float32(left, right) and _ties_as_written(a, b, (left, right), measurer):
            left = right
        holds = COMPARISONS[symbol](left, right)
        statement = _statement(left, symbol, right, holds)
        links.append(_Truth(holds, left, margin(symbol, left, right), statement))
    joined = _joined("and", links)
    # In `0.9 < x < 2` the value of interest is x.
    between_bounds = len(values) > 2 and isinstance(node.operands[0], nodes.Constant)
    value = values[1] if between_bounds else values[0]
    return _Truth(joined.holds, value, joined.margin, joined.statement)


def _statement(left: float, symbol: str, right: float, holds: bool) -> str:
    shown = [f"{side:.6g}" for side in (left, right)]
    if shown[0] == shown[1] and left != right:
        shown = [repr(left), repr(right)]
    return f"{shown[0]} is {'' if holds else 'not '}{symbol} {shown[1]}."


def _ties_as_written(
    a: nodes.Number, b: nodes.Number, stored: tuple[float, float], measurer: Measurer
) -> bool:
    restorer = Measurer(measurer.history, measurer.schedule, as_written=True)
    left, right = restorer.number(a), restorer.number(b)
    if left is None or right is None or (left, right) == stored:
        return False
    return math.isclose(left, right, rel_tol=1e-13)


def _already_broken(
    node: nodes.Number, symbol: str, bound: float | None, measurer: Measurer
) -> _Truth | None:
    """A `max` that is already over its ceiling, or a `min` under its floor, whatever is missing."""
    if bound is None or not isinstance(node, nodes.Reduction):
        return None
    extreme = {("max", "<"): max, ("min", ">"): min}.get((node.function, symbol[0]))
    series = measurer.history.get(node.metric)
    if extreme is None or not isinstance(series, dict) or not series:
        return None
    if isinstance(node.window, Range) and node.window.start < 0:
        return None  # The window would have moved on.
    points = select(node.metric, series, node.window, measurer.schedule).points
    if not points:
        return None
    step = extreme(points, key=points.__getitem__)
    value = as_written(points[step])
    if COMPARISONS[symbol](value, bound) or COMPARISONS[symbol](points[step], bound):
        return None
    statement = f"Already at step {step}, {_statement(value, symbol, bound, False)}"
    return _Truth(False, value, margin(symbol, value, bound), statement)


def _neighbours(measurer: Measurer) -> list[str]:
    """What the steps around a lone checked step averaged, which tells noise from a regression."""
    lines = []
    for reading in measurer.readings:
        series, step = measurer.history[reading.metric], reading.first_step
        if reading.points != 1 or step is None or not isinstance(series, dict):
            continue
        others = [other for other in series if other != step and math.isfinite(series[other])]
        count = min(NEIGHBOURS, max(len(series) // 4, 2))
        nearest = sorted(others, key=lambda other: abs(other - step))[:count]
        if around := {other: series[other] for other in sorted(nearest)}:
            lines.append(
                f"Its neighbours in {describe_steps(around)} averaged "
                f"{statistics.mean(around.values()):.6g}; a window is steadier than one step."
            )
    return lines


def _is_plain(condition: nodes.Condition) -> bool:
    return isinstance(condition, nodes.Comparison) and all(
        isinstance(operand, nodes.Constant) for operand in condition.operands[1:]
    )
