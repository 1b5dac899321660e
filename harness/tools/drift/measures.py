"""What a check measures, apart from its bound, and which direction is worse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from check_metrics import CheckError
from check_metrics.language import nodes
from check_metrics.language.parser import parse
from check_metrics.schedule import Schedule
from check_metrics.verdict import CheckResult, attempt_label
from harness.runs.record import RunRecord

# A record does not hold its schedule, and the form of a check does not depend on it. Any step
# fits this one, and any usual fraction of its MAX_STEPS is whole.
_ANY_SCHEDULE = Schedule(max_steps=720_720 * 10**4, first_step=0, final_steps={"": 10**15})
_WORSE_BY_SYMBOL = {">": -1, ">=": -1, "<": 1, "<=": 1, "==": 0, "!=": 0}


@dataclass(frozen=True)
class Measure:
    """Two are equal if they read the same thing, so that a new bound starts no new series."""

    reads: object
    worse: int  # -1 if lower is worse, 1 if higher is, 0 if both are
    log: bool = False
    is_margin: bool = False  # the check's own value is not all that it measures
    tolerance: float = field(default=0.0, compare=False)
    # For `0.9 < x`, whose value is the bound: what turns the margin into x.
    bound_side: int = field(default=0, compare=False)


@lru_cache(maxsize=4096)
def measure_of(check: str) -> Measure | None:
    """None for a check that measures no amount, such as `"3" in data["reward"]`."""
    try:
        node = parse(check, _ANY_SCHEDULE)
    except CheckError:
        return None
    if isinstance(node, nodes.BaselineCheck):
        return Measure((node.metric, node.window), node.side, node.log, tolerance=node.tolerance)
    if isinstance(node, nodes.EveryMetricCheck):
        return Measure(nodes.EveryMetricCheck, 0)  # Its evidence is that of the headline metric.
    return _of_condition(node, is_whole=True)


@lru_cache(maxsize=4096)
def bounds_of(check: str) -> tuple[float, ...]:
    """The numbers written in the check that its measure is held to, the lowest first."""
    measure = measure_of(check)
    if measure is None or "MAX_STEPS" in check.rpartition(")")[2]:
        return ()
    found = []
    for node in _comparisons(parse(check, _ANY_SCHEDULE)):
        if measure.reads in node.operands:
            found += [one.value for one in node.operands if isinstance(one, nodes.Constant)]
    return tuple(sorted(found))


def side_of(check: str) -> int:
    """For one `a > b`, -1: the way from a to b while it holds. 0 for any other form."""
    node = parse(check, _ANY_SCHEDULE) if measure_of(check) else None
    if isinstance(node, nodes.Comparison) and len(node.operators) == 1:
        return _WORSE_BY_SYMBOL[node.operators[0]]
    return 0


def same_check(text: str, record: RunRecord) -> CheckResult | None:
    """The check itself, or else the one that measured the same against another bound."""
    measure = measure_of(text)
    exact = [check for check in record.checks if check.check == text]
    alike = (check for check in record.checks if measure and measure_of(check.check) == measure)
    return exact[0] if exact else next(alike, None)


def metric_of(nights: Sequence[CheckResult]) -> str | None:
    """The metric whose looks a baseline check keeps. A night with no value names another."""
    named = (check for check in reversed(nights) if check.baseline and check.value is not None)
    return next((check.readings[0].metric for check in named), None)


def own_value(check: CheckResult, measure: Measure, record: RunRecord, look: int) -> float | None:
    """What the record's first attempt measured, whatever its reruns did."""
    if check.status == "incomplete":
        return None
    if check.baseline:
        return check.baseline[look].values[0] if look < len(check.baseline) else None
    reruns = range(1, len(record.judged_with) + 1)
    if check.message.startswith(tuple(map(attempt_label, reruns))):
        # The verdict shows a rerun that did worse. The sketch is this attempt's own.
        marks = record.sketch.marks.get(check.check, [])
        is_one_level = isinstance(measure.reads, nodes.Reduction | nodes.Point) and len(marks) == 1
        return marks[0].level if is_one_level else None
    if not (measure.is_margin or measure.bound_side):
        return check.value
    if check.value is None or check.margin is None:
        return None
    return check.margin if measure.is_margin else check.value + measure.bound_side * check.margin


def _comparisons(node: nodes.Check) -> Iterator[nodes.Comparison]:
    if isinstance(node, nodes.Comparison):
        yield node
    for operand in node.operands if isinstance(node, nodes.Logic) else ():
        yield from _comparisons(operand)


def _of_condition(node: nodes.Check, is_whole: bool) -> Measure | None:
    """A verdict keeps the value of the first comparison, and a margin for the whole check."""
    match node:
        case nodes.Logic("not", (operand,)):
            inner = _of_condition(operand, is_whole=False)
            return inner and Measure(inner.reads, -inner.worse)
        case nodes.Logic(_, (first, *_)):
            return _of_condition(first, is_whole=False)
        case nodes.Comparison((nodes.Constant(), subject, _, *_)):
            return Measure(subject, 0) if nodes.metrics_of(subject) else None
        case nodes.Comparison((subject, nodes.Constant()), (symbol,)):
            return Measure(subject, _WORSE_BY_SYMBOL[symbol]) if nodes.metrics_of(subject) else None
        case nodes.Comparison((left, right), (symbol,)) if is_whole:
            side = _WORSE_BY_SYMBOL[symbol]
            if side and isinstance(left, nodes.Constant):
                return Measure(right, -side, bound_side=side)
            return Measure(node, -1, is_margin=True)
    return None
