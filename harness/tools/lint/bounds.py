"""Bounds that every run meets, found by working out the range that each side can take."""

import ast
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise, product

from check_metrics.language import nodes
from check_metrics.language.operators import COMPARISONS, calculate
from check_metrics.language.windows import Everything, Range
from check_metrics.names import direction_of
from harness.tools.lint import metric_names
from harness.tools.lint.draft import Draft, series
from harness.tools.lint.findings import Repair

Interval = tuple[float, float]

_ANYTHING = (-math.inf, math.inf)
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_RANK = {"min": 0, "mean": 1, "median": 1, "max": 2}


def cannot_fail(draft: Draft) -> Repair | None:
    if not isinstance(draft.check, nodes.Condition):
        return None
    for tree in _conjuncts(draft.tree):
        condition = draft.condition(tree)
        assert isinstance(condition, nodes.Condition)
        metrics = nodes.metrics_of(condition)
        if not metrics or _outcome(condition) is not True:
            continue
        message = f"{draft.source(tree)} holds for any value that the metric can plausibly take."
        if strict := _made_strict(draft, tree, condition):
            return Repair("cannot-fail", message, draft.replaced(tree, strict))
        if isinstance(draft.tree, ast.BoolOp) and tree is not draft.tree:
            rest = [part for part in _conjuncts(draft.tree) if part is not tree]
            return Repair("cannot-fail", message, " and ".join(_operand(draft, p) for p in rest))
        # Any fixed bound that lint offered would be made up.
        return Repair("cannot-fail", message, baseline_check(metrics[0]))
    return None


def baseline_check(metric: str) -> str:
    functions = {"higher": "not_below_baseline", "lower": "not_above_baseline"}
    function = functions.get(direction_of(metric) or "", "near_baseline")
    return f"{function}({series(metric)})"


def _conjuncts(tree: ast.expr) -> Iterator[ast.expr]:
    """The parts that must each hold."""
    if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
        for part in tree.values:
            yield from _conjuncts(part)
    else:
        yield tree


def _operand(draft: Draft, tree: ast.expr) -> str:
    return f"({draft.source(tree)})" if isinstance(tree, ast.BoolOp) else draft.source(tree)


def _made_strict(draft: Draft, tree: ast.expr, condition: nodes.Condition) -> str | None:
    """`min(count) >= 0` most likely meant `> 0`."""
    match tree, condition:
        case ast.Compare(left, _, [right]), nodes.Comparison(sides, (">=" | "<=" as symbol,)):
            is_bound = any(isinstance(side, nodes.Constant) for side in sides)
            if is_bound and _outcome(nodes.Comparison(sides, (symbol[0],))) is None:
                return f"{draft.source(left)} {symbol[0]} {draft.source(right)}"
    return None


def _outcome(condition: nodes.Condition) -> bool | None:
    """True or False if it is so for every run, and None if that depends on the run."""
    match condition:
        case nodes.Comparison(operands, symbols):
            links = zip(symbols, pairwise(operands), strict=True)
            return _all([_compared(left, symbol, right) for symbol, (left, right) in links])
        case nodes.Logic("not", (operand,)):
            return _negated(_outcome(operand))
        case nodes.Logic("and", parts):
            return _all([*map(_outcome, parts)])
        case nodes.Logic("or", parts):
            if any(_cover_everything(*pair) for pair in combinations(parts, 2)):
                return True
            return _negated(_all([_negated(_outcome(part)) for part in parts]))
    return None


def _negated(outcome: bool | None) -> bool | None:
    return None if outcome is None else not outcome


def _all(outcomes: list[bool | None]) -> bool | None:
    return False if False in outcomes else None if None in outcomes else True


def _cover_everything(one: nodes.Condition, other: nodes.Condition) -> bool:
    """`x > 0.9 or x < 1.1`, where `and` was meant."""
    match one, other:
        case (
            nodes.Comparison((left, nodes.Constant(a)), (first,)),
            nodes.Comparison((right, nodes.Constant(b)), (second,)),
        ) if left == right:
            samples = (-math.inf, a, (a + b) / 2, b, math.inf)
            return all(COMPARISONS[first](x, a) or COMPARISONS[second](x, b) for x in samples)
    return False


def _compared(left: nodes.Number, symbol: str, right: nodes.Number) -> bool | None:
    difference = _difference(left, right)
    if _always(difference, symbol):
        return True
    return False if _always(difference, _OPPOSITE[symbol]) else None


def _always(difference: Interval, symbol: str) -> bool:
    low, high = difference
    if symbol == "!=":
        return not low <= 0 <= high
    return COMPARISONS[symbol](low, 0) and COMPARISONS[symbol](high, 0)


def _difference(left: nodes.Number, right: nodes.Number) -> Interval:
    if left == right:
        return 0.0, 0.0
    match left, right:
        case nodes.Reduction(a), nodes.Reduction(b) if {a, b} <= _RANK.keys():
            # Of one series, the minimum is at most any average, and that at most the maximum.
            one, other = (replace(side, function="") for side in (left, right))
            whole = _reads_whole_run(left) and _reads_whole_run(right)
            if _RANK[a] != _RANK[b] and (one == other or (whole and one.metric == other.metric)):
                return (0.0, math.inf) if _RANK[a] > _RANK[b] else (-math.inf, 0.0)
    (left_low, left_high), (right_low, right_high) = _range(left), _range(right)
    return left_low - right_high, left_high - right_low


def _reads_whole_run(node: nodes.Reduction) -> bool:
    return node.window in (Everything(), Range(0, 0), Range(1, 0))


def _range(node: nodes.Number) -> Interval:
    match node:
        case nodes.Constant(value):
            return value, value
        case nodes.Reduction("len"):
            return 0.0, math.inf
        case nodes.Reduction("ratio_above"):
            return 0.0, 1.0
        case nodes.Arithmetic("-", (left, right)):
            return _difference(left, right)
        case nodes.Arithmetic(symbol, operands):
            return _calculated(symbol, [*map(_range, operands)])
    return metric_names.possible_values(node.metric)


def _calculated(symbol: str, ranges: list[Interval]) -> Interval:
    spans_zero = ranges[-1][0] <= 0 <= ranges[-1][1]
    corners = [calculate(symbol, list(corner)) for corner in product(*ranges)]
    if any(map(math.isnan, corners)) or (symbol in ("/", "//") and spans_zero):
        return _ANYTHING
    return (0.0 if symbol == "abs" and spans_zero else min(corners)), max(corners)
