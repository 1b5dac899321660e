"""Judges a cell of `converge verify`: a control must leave training as it is, and a feature not.

Tensors decide, where the probe saw them. The two sides have other settings, so a logged figure may
rightly differ, as a loss does that is the last micro-batch's.
"""

import glob
import math
from collections.abc import Iterator
from dataclasses import replace

from check_metrics.judge import Judge
from check_metrics.names import is_counter, is_machine_quantity, stage_of
from check_metrics.verdict import Status
from harness.judge.asking import BASE, HEAD, CellRules, Question, Run, Runs, SideFailed
from harness.judge.describing import describe
from harness.judge.measurements import measurements_of, says_something, shared_metrics
from harness.judge.numbers import Examined, examine
from harness.runs.comparison import Comparison
from harness.runs.trace import Trace

NO_TENSORS = "The probe saw no torch optimizer, so logged metrics were compared."
# A logged figure has moved if it is off by this share of its largest value, and by this much.
_LOGGED_SHARE, _LOGGED_LEAST = 1e-3, 1e-5


def cell_status(question: Question, rules: CellRules, runs: Runs, result: Comparison) -> Status:
    try:
        return _status(question, rules, runs, result)
    except SideFailed as failure:
        which, trace = _name_of(failure.run.side, rules), failure.trace
        result.problems += [f"{which} cannot be judged. {trace.fault}", *trace.hints]
        result.log_tail = list(trace.log_tail)
        return "incomplete"


def _name_of(side: str, rules: CellRules) -> str:
    if side == "base":
        return "The run to compare with"
    return f"The run under {rules.control}" if rules.control else "The run with the feature on"


def _status(question: Question, rules: CellRules, runs: Runs, result: Comparison) -> Status:
    base, head = runs.need(BASE, HEAD)
    result.problems += _lacks(question, rules, base, head)
    if result.problems:
        return "incomplete"
    if base.tensors:
        logged = map(glob.escape, base.history.keys() | head.history.keys())
        question = replace(question, ignore=[*question.ignore, *sorted(logged)])
    else:
        result.notes.append(NO_TENSORS)
    # Only a control's difference is red, and so only that needs a second run, unless it is waived.
    examined = examine(replace(question, confirms=False), runs)
    describe(examined, result)
    if rules.control and result.finding == "changed" and not _waiver(rules, result):
        describe(examined := examine(question, runs), result)
    if rules.control and question.can_replay and _samples_differ(examined, result):
        runs.need(Run("base", rollouts="record"))
        runs = replace(runs, rollouts="replay")
        result.notes = ["The sides sampled differently, so both trained on the base's rollouts."]
        describe(examined := examine(question, runs), result)
        base, head = runs.need(BASE, HEAD)
    if result.finding == "unrepeatable":
        result.problems.append(f"The base differs from itself. {question.advice}")
        return "incomplete"
    if rules.control is None and examined.flip_at is not None:
        result.problems.append(
            f"Rounding changed what was sampled at step {examined.flip_at}, before the feature had "
            "shown any effect. Try another --seed."
        )
        return "incomplete"
    if rules.control is None:
        return "pass" if result.finding == "changed" else "fail"
    # A control that changed training has shown enough. Only a pass needs the evidence.
    if result.finding != "changed" or _waiver(rules, result):
        result.problems += _missing_evidence(rules, base)
        if result.problems:
            return "incomplete"
    if result.finding == "changed":
        return _unless_waived(rules, result)
    if result.finding == "identical" and not (rules.took_effect or _ran_otherwise(base, head)):
        result.problems.append(
            f"The control {rules.control} never took effect: nothing that was computed or logged "
            "differs by a bit. See that the trainer reads its settings."
        )
        return "incomplete"
    if examined.flip_at is not None:
        result.notes.append(f"From step {examined.flip_at}, rounding changed what was sampled.")
    elif base.tensors:
        result.logged_only = _logged_moves(base, head)
    return "pass"


def _lacks(question: Question, rules: CellRules, base: Trace, head: Trace) -> Iterator[str]:
    """Why these runs would show nothing, whatever their numbers."""
    yield from sorted({*base.unobserved, *head.unobserved})
    if bool(base.tensors) != bool(head.tensors):
        yield f"The probe saw an optimizer only on the {'base' if base.tensors else 'head'}."
    before, after = (measurements_of(one, question.ignore, frozenset()) for one in (base, head))
    if not any(says_something(before, metric) for metric in shared_metrics(before, after)):
        yield "The runs log nothing but times, counters and learning rates. Log a loss or a reward."
    # Where only a control's run has such a gradient, the control has changed training.
    for side, trace in {"base": base, **({} if rules.control else {"head": head})}.items():
        norms = [norm for copy in trace.tensors.first_copies() for norm in copy.norms]
        if not all(map(math.isfinite, norms or _logged_losses_and_norms(trace))):
            yield f"{_name_of(side, rules)} has a loss or a gradient that is NaN or infinite."
        elif norms and not any(norms):
            yield (
                f"{_name_of(side, rules)} has a gradient of zero at every step. Give a task that "
                "the model sometimes gets right, or a larger batch, under verify.set."
            )
    if rules.control is None:
        yield from _missing_evidence(rules, base)


def _missing_evidence(rules: CellRules, base: Trace) -> Iterator[str]:
    # The run is known to be whole. A rollout that serves its last steps is logged before them.
    ends = {
        metric: max(base.schedule.first_step, *points)
        for metric, points in base.history.items()
        if isinstance(points, dict) and points
    }
    judge = Judge(replace(base.schedule, final_steps=ends))
    for evidence in rules.evidence:
        status = judge.verdict([base.history], [evidence.check]).status
        if status == "incomplete":
            yield f"The run does not log what its evidence reads: {evidence.check}"
        elif status != "pass":
            yield evidence.lacks


def _logged_losses_and_norms(trace: Trace) -> Iterator[float]:
    for metric, points in trace.history.items():
        if isinstance(points, dict) and stage_of(metric) in ("loss", "gradient"):
            yield from points.values()


def _samples_differ(examined: Examined, result: Comparison) -> bool:
    is_from_sampling = result.finding == "changed" and result.stage == "rollout"
    return is_from_sampling or result.finding == "unrepeatable" or examined.flip_at is not None


def _waiver(rules: CellRules, result: Comparison) -> str | None:
    """A difference that began elsewhere than in the gradient has no size, and is never waived."""
    wide_enough = [one for one in rules.known if result.size and result.size <= one.up_to]
    return min(wide_enough, key=lambda one: one.up_to).reason if wide_enough else None


def _unless_waived(rules: CellRules, result: Comparison) -> Status:
    if reason := _waiver(rules, result):
        result.waived = reason
        return "pass"
    if rules.known:
        widest = max(rules.known, key=lambda known: known.up_to)
        result.notes.append(f"A difference of up to {widest.up_to:.0%} is known: {widest.reason}")
    return "fail"


def _ran_otherwise(base: Trace, head: Trace) -> bool:
    """Whether anything shows that two runs with the same numbers got them in other ways."""
    used = [trace.code and trace.code.used for trace in (base, head)]
    is_logged = base.history.keys() != head.history.keys() or bool(_logged_moves(base, head))
    return is_logged or used[0] != used[1] or base.tensors.layouts != head.tensors.layouts


def _logged_moves(base: Trace, head: Trace) -> list[str]:
    moved = []
    for metric in sorted(base.history.keys() & head.history.keys()):
        before, after = base.history[metric], head.history[metric]
        if not (isinstance(before, dict) and isinstance(after, dict)):
            continue
        steps = before.keys() & after.keys()
        scale = max((abs(before[step]) for step in steps), default=0)
        allowed = _LOGGED_SHARE * scale + _LOGGED_LEAST
        is_of_training = not (is_machine_quantity(metric) or is_counter(metric))
        if is_of_training and any(abs(before[step] - after[step]) > allowed for step in steps):
            moved.append(metric)
    return moved
