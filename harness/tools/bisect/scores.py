"""Turns a recipe's checks into numbers that can be compared between commits."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from check_metrics import CheckError, ConvergeError, History
from check_metrics.baseline.looks import whole_curve
from check_metrics.errors import did_you_mean
from check_metrics.language import nodes
from check_metrics.language.evaluate import evaluate
from check_metrics.language.measure import Measurer
from check_metrics.language.parser import parse
from check_metrics.language.windows import Everything, Range
from check_metrics.schedule import Schedule
from harness.recipe.template import RecipeTemplate
from harness.runs.plan import RunPlan
from harness.runs.record import RunRecord
from harness.tools.bisect.search import Axis

# Beyond these, two values are the same number summed in another order.
SIGNIFICANT_DIGITS = 7
HIGHER, LOWER, EITHER = (1,), (-1,), (1, -1)
_BETTER = {
    **{">": HIGHER, ">=": HIGHER, "<": LOWER, "<=": LOWER, "==": EITHER, "!=": EITHER},
    **{"not_below_baseline": HIGHER, "not_above_baseline": LOWER, "near_baseline": EITHER},
}
_LOOKS = ("last 10% of steps", "last 75% of steps", "first 40% of steps")


@dataclass(frozen=True)
class Score:
    name: str
    check: str  # what a run must be judged by to yield this score
    node: nodes.Number | nodes.Check
    directions: tuple[int, ...]  # 1 if a fall is a regression, -1 if a rise is
    look: int | None = None  # of a whole curve

    @property
    def axes(self) -> list[Axis]:
        has_bound = not isinstance(self.node, nodes.BaselineCheck)
        return [Axis(self.name, direction, has_bound) for direction in self.directions]


def scores_of(plan: RunPlan, check: str | None, metric: str | None) -> list[Score]:
    """The candidates: those of every check, or of what the user named."""
    if check is not None and metric is not None:
        raise ConvergeError("Give --check or --metric, not both.")
    texts = [entry.check for entry in plan.recipe.checks]
    if check is not None:
        texts = [_named_check(check, texts)]
    try:
        parsed = {text: parse(text, plan.schedule) for text in texts}
    except CheckError as error:
        raise ConvergeError(f"--check takes a check's number, or a whole check. {error}") from None
    scores = [score for text, node in parsed.items() for score in _scores_in(text, node)]
    if metric is not None:
        scores = [score for score in scores if metric in _metrics_of(score)]
        unchecked = nodes.BaselineCheck("near_baseline", metric, Everything())
        return scores or list(_scores_in(metric, unchecked))
    if not scores:
        raise ConvergeError(
            f"{plan.recipe.name} has no check. Add one, or give --check or --metric."
        )
    return scores


def judged_by(template: RecipeTemplate, scores: Sequence[Score]) -> RecipeTemplate:
    """The recipe with only these scores' checks, so that it needs no baseline or other control."""
    return template.with_checks(dict.fromkeys(score.check for score in scores))


def read_scores(
    scores: Sequence[Score], record: RunRecord, history: History, schedule: Schedule
) -> dict[str, float]:
    """Those that the run has evidence for. Half a run has none, unless it logged NaN."""
    # The record is also not whole if only a control broke, which other scores do not need.
    is_whole = record.cause is None and not schedule.shortfall(history)
    values = {}
    for score in scores:
        measurer = Measurer(history, schedule)
        try:
            value = _measure(score, measurer, record)
        except CheckError:
            continue  # The run's verdict says why.
        if measurer.non_finite or (not is_whole and _diverged(score, history)):
            values[score.name] = math.nan
        elif value is not None and is_whole:
            values[score.name] = float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return values


def _named_check(check: str, texts: list[str]) -> str:
    if not check.isdecimal():
        return check
    if not 1 <= int(check[:9]) <= len(texts):
        raise ConvergeError(
            f"--check {check:.20}: The recipe has {len(texts)} checks, numbered from 1. "
            "Give a number among them, or write a check out."
        )
    return texts[int(check) - 1]


def _scores_in(text: str, check: nodes.Check) -> Iterator[Score]:
    if isinstance(check, nodes.BaselineCheck):
        # The good end is the baseline, so the run itself is asked only for the metric.
        score = Score(text, f"{check.metric!r} in data", check, _BETTER[check.function])
        if isinstance(check.window, Everything):
            for index, look in enumerate(_LOOKS):
                yield replace(score, name=f"{text}, {look}", look=index)
        else:
            yield score
        return
    parts = list(_parts(check, 1))
    for number, (node, directions) in enumerate(parts, start=1):
        yield Score(text + f", part {number}" * (len(parts) > 1), text, node, directions)


def _parts(
    check: nodes.Check, sign: int
) -> Iterator[tuple[nodes.Number | nodes.Check, tuple[int, ...]]]:
    """Each comparison is a score of its own, or the tightest would mask the others."""
    match check:
        case nodes.Logic(operator, operands):
            for operand in operands:
                yield from _parts(operand, -sign if operator == "not" else sign)
        case nodes.Comparison(operands, operators):
            for (left, right), symbol in zip(pairwise(operands), operators, strict=True):
                better = tuple(sign * direction for direction in _BETTER[symbol])
                match left, right:
                    case nodes.Constant(), nodes.Constant():
                        pass
                    case _, nodes.Constant():
                        yield left, better
                    case nodes.Constant(), _:
                        yield right, tuple(-direction for direction in better)
                    case _:
                        yield nodes.Arithmetic("-", (left, right)), better
        case nodes.Logged():
            yield check, (sign,)
        case nodes.ControlCheck():
            yield check, LOWER  # the largest difference from the control run


def _measure(score: Score, measurer: Measurer, record: RunRecord) -> float | None:
    node = score.node
    if isinstance(node, nodes.Number):
        return measurer.number(node)
    if isinstance(node, nodes.BaselineCheck):
        return _mean_of_window(node, score.look, measurer)
    if isinstance(node, nodes.Logged):
        return float(evaluate("", node, measurer.history, measurer.schedule).status == "pass")
    result = next((result for result in record.checks if result.check == score.check), None)
    if result is None or result.status == "incomplete" or not record.whole:
        return None
    return math.nan if result.value is None else result.value


def _mean_of_window(
    node: nodes.BaselineCheck, look: int | None, measurer: Measurer
) -> float | None:
    logged = measurer.logged(node.metric)
    if not isinstance(logged, dict):
        return logged
    window = node.window
    if isinstance(window, Everything):
        window = Range(max(next(iter(logged)), measurer.schedule.first_step), 0)
    values = list((measurer.points(node.metric, window) or {}).values())
    if look is not None and len(values) > 1:
        part = whole_curve(len(values))[look]
        values = values[part.start : part.stop]
    if not values or (node.log and min(values) <= 0):
        return None
    return statistics.geometric_mean(values) if node.log else statistics.mean(values)


def _diverged(score: Score, history: History) -> bool:
    """A trainer often stops at its first NaN, before the window that a check reads."""
    logged = (history.get(metric) for metric in nodes.metrics_of(score.node))
    return any(
        isinstance(series, dict) and not all(map(math.isfinite, series.values()))
        for series in logged
    )


def _metrics_of(score: Score) -> list[str | None]:
    node = score.node
    return [node.metric] if isinstance(node, nodes.ControlCheck) else [*nodes.metrics_of(node)]


def why_no_score(scores: Sequence[Score], record: RunRecord, history: History) -> str:
    if record.problems:
        problem, last_lines = record.problems[0], record.log_tail[-1:] if record.cause else []
        return problem + "".join(f" It said: {line}" for line in last_lines if line not in problem)
    for metric in nodes.metrics_of(*(score.node for score in scores)):
        if metric not in history:
            return f"No metric {metric!r} was logged.{did_you_mean(metric, history)}"
    lacking = (result.message for result in record.checks if result.status == "incomplete")
    return next(lacking, "It did not log every step that the score reads.")
