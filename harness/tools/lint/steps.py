"""Checks that read the wrong steps: ones that cannot exist, ones left behind, or too few."""

import ast
import re
from collections.abc import Sequence

from check_metrics.history import MAX_STEP
from check_metrics.language import nodes
from check_metrics.language.windows import First, Last, Listed, Range, describe_span
from check_metrics.names import direction_of
from harness.tools.lint import metric_names
from harness.tools.lint.draft import Draft, Term, series
from harness.tools.lint.findings import Repair

WIDEST_WINDOW = 20
# A window may leave out this many steps, or this share of the run, as warm-up.
WARM_UP_STEPS, WARM_UP_SHARE = 10, 0.05
_UNEXPANDED = re.compile(r"""(["']?)\$(?:MAX_STEPS\b|\{MAX_STEPS\})\1|(?<=\[)(["'])MAX_STEPS\2""")


def unexpanded_variable(text: str) -> Repair | None:
    if not _UNEXPANDED.search(text):
        return None
    message = "No shell expands a check, so this names no step. MAX_STEPS takes no $ or quotes."
    return Repair("impossible-step", message, _UNEXPANDED.sub("MAX_STEPS", text), is_safe=True)


def impossible_step(draft: Draft) -> Repair | None:
    first = draft.schedule.first_step
    for term in draft.terms:
        if isinstance(term.window, Listed) and term.window.steps[0] < first and _trains(term):
            steps = [step - term.window.steps[0] + first for step in term.window.steps]
            message = f"Step {term.window.steps[0]} cannot exist: training starts at step {first}."
            return Repair("impossible-step", message, _at_steps(draft, term, [*map(str, steps)]))
        if term.final is None:
            continue
        (start, end), length = term.span(term.final), term.final - first + 1
        if isinstance(term.window, First) and end > term.final:
            message = f"A window of {end - start + 1} steps does not fit a run of {length}."
            repaired = draft.with_window(term, f"first={_usual_width(term)}")
        elif max(start, end) > term.final:
            message = f"Step {max(start, end)} cannot exist: the run ends at step {term.final}."
            repaired = _at_the_end(draft, term, end - start + 1)
        elif start < first and _counts_back(term):
            message = f"A window of {term.final - start + 1} steps does not fit a run of {length}."
            repaired = _at_the_end(draft, term, 0)
        else:
            continue
        return Repair("impossible-step", message, repaired)
    return None


def drifted_window(draft: Draft, others: Sequence[Draft]) -> Repair | None:
    """A fixed window that was the end of the run, until max_steps grew."""
    for term in draft.terms:
        fixed = isinstance(term.window, Listed) or (
            isinstance(term.window, Range) and term.window.start >= 0
        )
        exempt = term.names_max_steps or isinstance(term.reading, nodes.Logged)
        if term.final is None or not fixed or exempt:
            continue
        start, end = term.span(term.final)
        skipped, length = start - term.schedule.first_step, _length(term)
        if isinstance(term.window, Range) and term.window.end <= 0:
            past_warm_up = skipped > max(WARM_UP_STEPS, WARM_UP_SHARE * length)
            is_second_half = abs(skipped - length / 2) <= 1
            if past_warm_up and skipped < 0.75 * length and not is_second_half:
                message = (
                    f"This starts at a fixed step, {start}, so it now covers {end - start + 1} "
                    f"of the run's {length} steps."
                )
                return Repair("drifted-window", message, _at_the_end(draft, term, 0))
        # If another check reads the end of the run, this one is a deliberate milestone.
        elif skipped > 1 and not _reads_the_end(term.metric, [draft, *others]):
            message = (
                f"This reads {describe_span(start, end)}, but the run goes on to step "
                f"{term.final}, and no check reads {term.metric!r} there."
            )
            return Repair("drifted-window", message, _at_the_end(draft, term, end - start + 1))
    return None


def single_step(draft: Draft) -> Repair | None:
    if any(isinstance(node, ast.Eq | ast.NotEq) for node in ast.walk(draft.tree)):
        return None  # Only an exact counter is compared like that.
    for term in filter(_could_be_steadier, draft.terms):
        first, final = term.schedule.first_step, term.final or MAX_STEP
        start, end = term.span(final)
        average, width = metric_names.average_for(term.metric), _usual_width(term)
        # Only the first step sees the untrained model, so no window could replace it.
        if start == end > first:
            message = f"One step of {term.metric!r} decides, so noise can fail it or pass it."
            window = f"range_start={max(end - width + 1, first)}, range_end={end + 1}"
            window = f"last={width}" if end >= final - 1 or term.final is None else window
            function = average if isinstance(term.reading, nodes.Point) else ""
            # A step in mid-run may be a milestone, or may have been the end once.
            is_last = term.final is not None and final - 1 <= end <= final
            return Repair(
                "single-step", message, draft.with_window(term, window, function), is_last
            )
        if start < end and _is_best_step(draft, term):
            message = (
                f"The best step of {term.metric!r} decides, so one lucky batch passes it, even if "
                "the run then collapses. A mean may need a looser bound."
            )
            return Repair("single-step", message, draft.with_window(term, f"last={width}", average))
    return None


def _could_be_steadier(term: Term) -> bool:
    # A baseline check allows for the noise of whatever steps it reads.
    match term.reading:
        case nodes.BaselineCheck() | nodes.Logged() | nodes.Reduction("len"):
            return False
    return metric_names.is_noisy(term.metric) and (term.final is None or _length(term) >= 3)


def _is_best_step(draft: Draft, term: Term) -> bool:
    """`max(reward) > 0.5`, or `min(loss) < 0.1`. A bound of 0 asks only that it ever moves."""
    best = {"higher": ("max", ">"), "lower": ("min", "<")}
    match draft.check, direction_of(term.metric):
        case nodes.Comparison((nodes.Reduction() as left, nodes.Constant(bound)), (symbol,)), str(
            way
        ):
            return bool(bound) and left == term.reading and (left.function, symbol[0]) == best[way]
    return False


def _reads_the_end(metric: str, drafts: Sequence[Draft]) -> bool:
    for term in (term for draft in drafts for term in draft.terms if term.metric == metric):
        if term.final is not None and not isinstance(term.reading, nodes.Logged):
            start, end = term.span(term.final)
            # NeMo-RL's windows leave their end out, so many stop one step short.
            is_fixed = isinstance(term.window, Range) and term.window.end > 0
            is_late = start - term.schedule.first_step >= _length(term) // 2 - 1
            if end >= term.final - 1 and (is_late or is_fixed):
                return True
    return False


def _counts_back(term: Term) -> bool:
    window = term.window
    return isinstance(window, Last) or (isinstance(window, Range) and window.start < 0)


def _trains(term: Term) -> bool:
    """Whether the metric is of the family that measures progress. Others may log at step 0."""
    family = (term.schedule.progress or "").partition("/")[0]
    return bool(family) and term.metric.partition("/")[0] == family


def _at_the_end(draft: Draft, term: Term, width: int) -> str:
    """The check with this term at the end of the run, as wide as it was if that fits."""
    if width == 1 and isinstance(term.window, Listed):
        return _at_steps(draft, term, [_final_step(term)])
    fits = 1 <= width <= _length(term) // 2
    return draft.with_window(term, f"last={width if fits else _usual_width(term)}")


def _at_steps(draft: Draft, term: Term, steps: list[str]) -> str:
    match term.reading:
        case nodes.Point():
            return draft.replaced(term.tree, f"{series(term.metric)}[{steps[0]}]")
        case nodes.Logged():
            return draft.replaced(term.tree, f"{steps[0]} in {series(term.metric)}")
    return draft.with_window(term, f"steps=[{', '.join(steps)}]")


def _final_step(term: Term) -> str:
    steps = term.schedule.max_steps or 0
    spelled: dict[int | None, str] = {steps: "MAX_STEPS", steps - 1: "MAX_STEPS - 1"}
    return spelled.get(term.final, str(term.final))


def _length(term: Term) -> int:
    assert term.final is not None
    return term.final - term.schedule.first_step + 1


def _usual_width(term: Term) -> int:
    """A quarter of the run, within limits."""
    if term.final is None:
        return WIDEST_WINDOW // 4
    return min(max(_length(term) // 4, 2), WIDEST_WINDOW, _length(term))
