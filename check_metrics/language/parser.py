"""Turns the text of a check into nodes. Only the forms listed here exist; nothing is executed."""

import ast
import math
import re
import sys

from check_metrics.controls import NAME_PATTERN, NAME_RULE
from check_metrics.errors import did_you_mean
from check_metrics.language import nodes
from check_metrics.language.arguments import (
    BASELINE_CHECKS,
    CONTROL_CHECK,
    EVERY_METRIC_CHECK,
    FINITE_CHECK,
    FUNCTIONS,
    WHOLE_CHECKS,
    StepArguments,
    bind,
)
from check_metrics.language.operators import calculate
from check_metrics.language.syntax import EXAMPLE, Refusal, one_line, syntax_tree
from check_metrics.schedule import Schedule

# Wide enough for float32 sums taken in another order.
DEFAULT_RTOL, DEFAULT_ATOL = 1e-4, 1e-5

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_READS_NO_METRIC = f"This reads no metric, so it says nothing of the run. Write it like {EXAMPLE}"


def parse(text: str, schedule: Schedule) -> nodes.Check:
    """The parsed check. Raises CheckError, with a caret under the fault."""
    line = one_line(text)
    try:
        return _Parser(schedule).check(syntax_tree(line))
    except Refusal as refusal:
        raise refusal.pointing_into(line) from None


class _Parser:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def check(self, tree: ast.expr) -> nodes.Check:
        if isinstance(tree, ast.Call):
            function, arguments = bind(tree)
            if function in BASELINE_CHECKS:
                return self.baseline_check(function, arguments)
            if function == CONTROL_CHECK:
                return self.control_check(arguments)
            if function == EVERY_METRIC_CHECK:
                return self.every_metric_check(arguments)
            if function == FINITE_CHECK:
                metric, ignore = self.subject(function, arguments)
                return nodes.FiniteCheck(metric, ignore=ignore)
        condition = self.condition(tree, may_be_constant=True)
        if not nodes.metrics_of(condition):
            raise Refusal(tree, _READS_NO_METRIC)
        return condition

    def condition(self, tree: ast.expr, may_be_constant: bool = False) -> nodes.Condition:
        # Under `or` or `not`, a constant comparison could make the check unable to fail.
        match tree:
            case ast.BoolOp(ast.And(), parts):
                return nodes.Logic("and", tuple(self.condition(p, may_be_constant) for p in parts))
            case ast.BoolOp(ast.Or(), parts):
                return nodes.Logic("or", tuple(map(self.condition, parts)))
            case ast.UnaryOp(ast.Not(), operand):
                return nodes.Logic("not", (self.condition(operand),))
            case ast.Compare(key, [ast.In()], [container]):
                return self.logged(key, container, must_fit_run=True)
            case ast.Compare(key, [ast.NotIn()], [container]):
                return nodes.Logic("not", (self.logged(key, container, must_fit_run=False),))
            case ast.Compare(left, operators, rest):
                if any(type(operator) not in _SYMBOLS for operator in operators):
                    raise Refusal(tree, "Compare with <, <=, >, >=, == or !=.")
                operands = tuple(map(self.number, [left, *rest]))
                if not may_be_constant and not nodes.metrics_of(*operands):
                    raise Refusal(tree, _READS_NO_METRIC)
                return nodes.Comparison(operands, tuple(_SYMBOLS[type(op)] for op in operators))
        self.number(tree)
        raise Refusal(tree, "This is a number, not a comparison. Add a bound, such as > 0.9.")

    def logged(self, key: ast.expr, container: ast.expr, must_fit_run: bool) -> nodes.Logged:
        if isinstance(container, ast.Name) and container.id == "data":
            return nodes.Logged(_metric_name(key), None)
        steps = self.steps_of(container)
        return nodes.Logged(steps.metric, steps.step(key) if must_fit_run else steps.whole(key))

    def number(self, tree: ast.expr) -> nodes.Number:
        match tree:
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                return _finite(tree, value)
            case ast.Name("MAX_STEPS"):
                if self.schedule.max_steps is None:
                    raise Refusal(tree, "MAX_STEPS is not set. Give max_steps (--max-steps).")
                return nodes.Constant(float(self.schedule.max_steps))
            case ast.Name(name):
                near = did_you_mean(name, ["MAX_STEPS", *FUNCTIONS]) if name != "data" else ""
                raise Refusal(tree, "This is no number." + (near or ' Read a metric as data["m"].'))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.number(operand)
            case ast.UnaryOp(ast.USub(), operand):
                return self.arithmetic(tree, "negative", [operand])
            case ast.BinOp(left, operator, right):
                if type(operator) not in _SYMBOLS:
                    raise Refusal(tree, "Arithmetic is + - * / and //. Write 1e-3 for 10**-3.")
                return self.arithmetic(tree, _SYMBOLS[type(operator)], [left, right])
            case ast.Subscript(ast.Subscript() as series, step):
                steps = self.steps_of(series)
                return nodes.Point(steps.metric, steps.step(step))
            case ast.Subscript():
                return nodes.LoneNumber(self.steps_of(tree).metric)
            case ast.Call():
                return self.call(tree)
        raise Refusal(tree, f"The check language has no such form. A check looks like {EXAMPLE}")

    def arithmetic(self, tree: ast.expr, symbol: str, parts: list[ast.expr]) -> nodes.Number:
        operands = tuple(map(self.number, parts))
        values = [operand.value for operand in operands if isinstance(operand, nodes.Constant)]
        if len(values) == len(operands):
            return _finite(tree, calculate(symbol, values))
        if symbol in ("/", "//") and operands[1] == nodes.Constant(0):
            raise Refusal(parts[1], "This divides by zero.")
        return nodes.Arithmetic(symbol, operands)

    def call(self, tree: ast.Call) -> nodes.Number:
        function, arguments = bind(tree)
        if function == "abs":
            return self.arithmetic(tree, "abs", [arguments["value"]])
        if function in WHOLE_CHECKS:
            raise Refusal(tree, f"{function}() is a whole check. Write it alone, with no bound.")
        steps = self.steps_of(arguments["value"])
        trimmed = self.constant(arguments["ignore_top_p"]) if "ignore_top_p" in arguments else 0.0
        if not 0 <= trimmed <= 1:
            raise Refusal(arguments["ignore_top_p"], "This is a share, from 0 to 1, such as 0.05.")
        threshold = self.number(arguments["threshold"]) if "threshold" in arguments else None
        window = steps.window(function, arguments)
        return nodes.Reduction(function, steps.metric, window, threshold, trimmed)

    def baseline_check(self, function: str, arguments: dict[str, ast.expr]) -> nodes.BaselineCheck:
        steps = self.steps_of(arguments["value"])
        tolerance = self.tolerance(arguments.get("tolerance"), 0.0)
        log = arguments.get("log", ast.Constant(False))
        if not (isinstance(log, ast.Constant) and isinstance(log.value, bool)):
            raise Refusal(log, "Write log=True or log=False.")
        window = steps.window(function, arguments)
        return nodes.BaselineCheck(function, steps.metric, window, tolerance, log.value)

    def every_metric_check(self, arguments: dict[str, ast.expr]) -> nodes.EveryMetricCheck:
        metric, ignore = self.subject(EVERY_METRIC_CHECK, arguments)
        if metric is not None:
            advice = f"For one metric, use {', '.join(BASELINE_CHECKS)}."
            raise Refusal(arguments["value"], f"Write matches_baseline(data). {advice}")
        if (tolerance := self.tolerance(arguments.get("tolerance"), 0.0)) >= 1:
            raise Refusal(arguments["tolerance"], "This is a share, below 1, such as 0.02.")
        return nodes.EveryMetricCheck(tolerance, ignore=ignore)

    def subject(
        self, function: str, arguments: dict[str, ast.expr]
    ) -> tuple[str | None, tuple[str, ...]]:
        """The one metric that is read, or None for all of `data`, and the globs to ignore."""
        subject, ignore = arguments["value"], arguments.get("ignore")
        if not (isinstance(subject, ast.Name) and subject.id == "data"):
            if ignore:
                raise Refusal(ignore, f"ignore goes with every metric: {function}(data, ...).")
            return self.steps_of(subject).metric, ()
        globs = ignore.elts if isinstance(ignore, ast.List | ast.Tuple) else filter(None, [ignore])
        return None, tuple(_text(g, 'Give names or globs in quotes: ["time/*"].') for g in globs)

    def control_check(self, arguments: dict[str, ast.expr]) -> nodes.ControlCheck:
        metric, ignore = self.subject(CONTROL_CHECK, arguments)
        steps = StepArguments(metric or "", self.schedule, self.constant)
        control = _text(arguments["control"], 'A control\'s name goes in quotes, as in "resumed".')
        if not re.fullmatch(NAME_PATTERN, control):
            raise Refusal(arguments["control"], NAME_RULE)
        rtol = self.tolerance(arguments.get("rtol"), DEFAULT_RTOL)
        if rtol >= 1:
            raise Refusal(arguments["rtol"], "This is a share, below 1, such as 1e-3.")
        return nodes.ControlCheck(
            control,
            metric,
            steps.window(CONTROL_CHECK, arguments),
            rtol,
            self.tolerance(arguments.get("atol"), DEFAULT_ATOL),
            ignore=ignore,
        )

    def tolerance(self, tree: ast.expr | None, default: float) -> float:
        if tree is None:
            return default
        if (tolerance := self.constant(tree)) < 0:
            raise Refusal(tree, "A tolerance is 0 or more.")
        return tolerance

    def constant(self, tree: ast.expr) -> float:
        number = self.number(tree)
        if not isinstance(number, nodes.Constant):
            raise Refusal(tree, "This must be known before the run: use numbers and MAX_STEPS.")
        return number.value

    def steps_of(self, series: ast.expr) -> StepArguments:
        match series:
            case ast.Subscript(ast.Name("data"), name):
                return StepArguments(_metric_name(name), self.schedule, self.constant)
        raise Refusal(series, 'A metric goes here, as in data["train/reward"].')


def _metric_name(tree: ast.expr) -> str:
    return _text(tree, 'A metric\'s name goes in quotes, as in data["train/reward"].')


def _text(tree: ast.expr, advice: str) -> str:
    if not (isinstance(tree, ast.Constant) and isinstance(tree.value, str)):
        raise Refusal(tree, advice)
    return tree.value


def _finite(tree: ast.expr, value: float) -> nodes.Constant:
    if abs(value) > sys.float_info.max or math.isnan(value):
        raise Refusal(tree, "This is not a finite number. Use a bound that a run could cross.")
    return nodes.Constant(float(value))
