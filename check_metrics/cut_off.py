"""A log may end in the middle of a record. Leaving that record out must not decide a verdict."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from check_metrics.history import CutRecord, History
from check_metrics.schedule import Schedule
from check_metrics.verdict import CheckResult


def unless_cut_off(
    result: CheckResult,
    attempts: Sequence[History],
    schedule: Schedule,
    judge_again: Callable[[Sequence[History]], CheckResult],
) -> CheckResult:
    """The result, or `incomplete` if a record that was left out could have changed it."""
    if result.status == "incomplete":
        return result
    for index, attempt in enumerate(attempts):
        for cut in attempt.cut_records:
            restored = _restored(attempt, cut, schedule)
            other = judge_again([*attempts[:index], restored, *attempts[index + 1 :]])
            if other.status != result.status:
                message = (
                    f"{cut.where} looks cut off and was left out, but it could change this "
                    "result. Let the trainer finish writing, or remove that record."
                ) + " If it is whole, end the file with a newline." * cut.may_be_whole
                return replace(result, status="incomplete", margin=None, message=message)
    return result


def _restored(history: History, cut: CutRecord, schedule: Schedule) -> History:
    """The history with what can be read of the record, and NaN for what else it may have held."""
    metrics = dict(history)
    for name, series in history.items():
        if not isinstance(series, dict) or not series:
            continue
        last, final = next(reversed(series)), schedule.final_step(name)
        if cut.step is not None and name in cut.values:
            if (value := cut.values[name]) is not None:
                earlier = {step: old for step, old in series.items() if step < cut.step}
                metrics[name] = earlier | {cut.step: value}
        elif final is None:
            # Where the final step is known, the windows themselves show what is missing.
            metrics[name] = series | {last + 1: math.nan}
    return History._from_clean(metrics)
