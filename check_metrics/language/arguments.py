"""The functions of the language, their parameters, and the windows that those describe."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass

from check_metrics.errors import did_you_mean
from check_metrics.language.syntax import Refusal
from check_metrics.language.windows import Everything, First, Last, Listed, Range, Window
from check_metrics.schedule import Schedule

RANGE = ("range_start", "range_end")
WINDOWS = ("last", "first", "steps")


@dataclass(frozen=True)
class Signature:
    positional: tuple[str, ...]
    keywords: tuple[str, ...] = (*RANGE, *WINDOWS)
    required: int = 1
    reads_every_step: bool = False


REDUCTIONS = {
    "mean": Signature(("value", *RANGE, "ignore_top_p")),
    "median": Signature(("value", *RANGE)),
    "min": Signature(("value",), reads_every_step=True),
    "max": Signature(("value",), reads_every_step=True),
    "len": Signature(("value",), reads_every_step=True),
    "ratio_above": Signature(("value", "threshold"), required=2, reads_every_step=True),
}
BASELINE_CHECKS = dict.fromkeys(
    ("not_below_baseline", "not_above_baseline", "near_baseline"),
    Signature(("value",), keywords=(*RANGE, *WINDOWS, "tolerance", "log"), reads_every_step=True),
)
CONTROL_CHECK, EVERY_METRIC_CHECK, FINITE_CHECK = (
    "matches_control",
    "matches_baseline",
    "all_finite",
)
WHOLE_CHECKS = (*BASELINE_CHECKS, CONTROL_CHECK, EVERY_METRIC_CHECK, FINITE_CHECK)
FUNCTIONS = {
    **REDUCTIONS,
    **BASELINE_CHECKS,
    CONTROL_CHECK: Signature(
        ("value", "control"),
        keywords=(*RANGE, *WINDOWS, "rtol", "atol", "ignore"),
        required=2,
        reads_every_step=True,
    ),
    EVERY_METRIC_CHECK: Signature(("value",), keywords=("tolerance", "ignore")),
    FINITE_CHECK: Signature(("value",), keywords=("ignore",)),
    "abs": Signature(("value",), keywords=()),
}


def bind(call: ast.Call) -> tuple[str, dict[str, ast.expr]]:
    """The function that is called, and its arguments by name."""
    if not isinstance(call.func, ast.Name) or call.func.id not in FUNCTIONS:
        near = did_you_mean(call.func.id, FUNCTIONS) if isinstance(call.func, ast.Name) else ""
        raise Refusal(call.func, "No such function." + (near or f" Use {', '.join(FUNCTIONS)}."))
    function, signature = call.func.id, FUNCTIONS[call.func.id]
    known = list(dict.fromkeys(signature.positional + signature.keywords))
    takes = f" {function}() takes {', '.join(known)}."
    if len(call.args) > len(signature.positional):
        extra = call.args[len(signature.positional)]
        raise Refusal(extra, f"This argument needs a name, or is one too many.{takes}")
    arguments = dict(zip(signature.positional, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg not in known:
            near = did_you_mean(keyword.arg or "", known)
            raise Refusal(keyword, "No such argument." + (near or takes))
        if keyword.arg in arguments:
            raise Refusal(keyword, f"{keyword.arg} is given twice. Remove one.")
        arguments[keyword.arg] = keyword.value
    for name in signature.positional[: signature.required]:
        if name not in arguments:
            raise Refusal(call, f"{function}() lacks its {name}.{takes}")
    return function, arguments


@dataclass(frozen=True)
class StepArguments:
    """Reads the steps and windows of one metric, and refuses those that the run cannot have."""

    metric: str
    schedule: Schedule
    constant: Callable[[ast.expr], float]

    def window(self, function: str, arguments: dict[str, ast.expr]) -> Window:
        given = [name for name in (*WINDOWS, *RANGE) if name in arguments]
        if len(given) > 1 and given[0] in WINDOWS:
            raise Refusal(arguments[given[1]], f"{given[0]} and {given[1]} clash. Keep one.")
        match given:
            case [] if FUNCTIONS[function].reads_every_step:
                return Everything()
            case ["last"]:
                return Last(self._count(arguments["last"]))
            case ["first"]:
                return First(self._count(arguments["first"]))
            case ["steps"]:
                return self._listed(arguments["steps"])
        return self._range(arguments.get("range_start"), arguments.get("range_end"))

    def step(self, node: ast.expr) -> int:
        step = self.whole(node)
        if step < 0:
            raise Refusal(node, "Steps are not negative. For the end of the run, use last=.")
        self._require_in_run(node, step)
        return step

    def whole(self, node: ast.expr) -> int:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if node.value.isdecimal() and len(node.value) < 19:
                return int(node.value)
            raise Refusal(
                node,
                f"{node.value!r} is no step number. If it is a variable that was left unexpanded, "
                "write MAX_STEPS without quotes and pass --max-steps.",
            )
        value = self.constant(node)
        if not math.isclose(value, round(value), rel_tol=1e-14):
            raise Refusal(node, f"This is {value:g}, but steps are whole. Divide with //.")
        return round(value)

    def _require_in_run(self, node: ast.expr, step: int) -> None:
        final = self.schedule.final_step(self.metric)
        if final is not None and step > final:
            raise Refusal(
                node,
                f"Step {step} cannot exist: the run ends at step {final}. "
                "A window such as last=20 moves with the length of the run.",
            )

    def _require_room(self, node: ast.expr, count: int) -> None:
        final = self.schedule.final_step(self.metric)
        if final is not None and count > (length := final - self.schedule.first_step + 1):
            raise Refusal(
                node,
                f"A window of {count} steps does not fit a run of {length}. "
                "Narrow the window, or lengthen the run.",
            )

    def _count(self, node: ast.expr) -> int:
        count = self.whole(node)
        if count < 1:
            raise Refusal(node, f"A window holds 1 step or more, not {count}.")
        self._require_room(node, count)
        return count

    def _listed(self, node: ast.expr) -> Listed:
        if not isinstance(node, ast.List | ast.Tuple) or not node.elts:
            raise Refusal(node, "Give a list of steps, as in steps=[0, 1].")
        return Listed(tuple(sorted({self.step(element) for element in node.elts})))

    def _range(self, start_node: ast.expr | None, end_node: ast.expr | None) -> Range:
        start, end = self.schedule.first_step, 0
        if start_node is not None:
            start = self.whole(start_node)
            self._require_in_run(start_node, start)
            self._require_room(start_node, -start)
        if end_node is not None:
            end = self.whole(end_node)
            self._require_in_run(end_node, end - 1)
            if (start < 0) == (end <= 0) and start >= end:
                raise Refusal(
                    end_node, f"No step lies from {start} up to {end}, which is left out."
                )
        return Range(start, end)
