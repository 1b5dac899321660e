"""One recipe's checks on a branch beside the base's, over the same steps where that can be had."""

import math
import re
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from check_metrics import CheckError, History
from check_metrics.judge import Judge
from check_metrics.language.windows import describe_span
from check_metrics.schedule import Schedule
from check_metrics.statistics.spread import RELATIVE_FLOOR
from check_metrics.verdict import CheckResult, Status
from harness.runs.record import RunRecord
from harness.runs.store import Store
from harness.tools.drift.measures import bounds_of, measure_of, own_value, same_check

# A value is called worse if it is this many of the base's night-to-night deviations off.
DEVIATIONS, MIN_NIGHTS = 4, 5

_NUMBER = re.compile(r"(?<![\w.])-?\d*\.?\d+(?:[eE][-+]?\d+)?")

Window = tuple[int, int]


@dataclass(frozen=True)
class Value:
    number: float | None
    status: Status | None  # None if it was worked out for this table, and never judged
    window: Window | None

    @property
    def steps(self) -> str:
        return describe_span(*self.window) if self.window else ""


@dataclass(frozen=True)
class CheckRow:
    """`text` is the check on the branch, and `was` the base's where that differs."""

    text: str | None
    was: str | None
    here: Value | None
    there: Value | None
    is_loosened: bool = False
    is_worse: bool = False

    @property
    def windows_differ(self) -> bool:
        windows = {value.window for value in (self.here, self.there) if value and value.window}
        return len(windows) > 1


def check_rows(
    record: RunRecord, nights: Sequence[RunRecord], gating_before: Sequence[str], store: Store
) -> list[CheckRow]:
    """`nights` are the base's verdicts, the latest first. They give the values to compare with.

    Whether a check was loosened is judged by `gating_before`, from where the branch left the base.
    """
    base = next((night for night in nights if night.checks), None)
    gating = [check.check for check in record.checks if not check.advisory]
    gone = [text for text in gating_before if text not in gating] if record.checks else []
    rows = []
    for check in record.checks:
        other = same_check(check.check, base) if base else None
        here, there = _value(check, record), None
        if base and other is not None:
            there = _value(other, base)
            if here.window and there.window and here.window != there.window:
                there = _over(here.window, check, other, base, store) or there
        was = other.check if other is not None and other.check != check.check else None
        is_new = check.advisory or check.check not in gating_before
        replaced = next((old for old in gone if is_new and _measure_alike(old, check.check)), None)
        gone = [old for old in gone if old != replaced]
        is_loosened = bool(replaced and (check.advisory or not _is_tighter(check.check, replaced)))
        is_worse = _is_worse(check, record, nights)
        rows.append(CheckRow(check.check, was, here, there, is_loosened, is_worse))
    for text in gone:
        other = same_check(text, base) if base else None
        there = _value(other, base) if base and other is not None else None
        rows.append(CheckRow(None, text, None, there, is_loosened=True))
    return rows


def _value(check: CheckResult, record: RunRecord) -> Value:
    measure = measure_of(check.check)
    number = own_value(check, measure, record, 0) if measure and measure.bound_side else check.value
    return Value(number, check.status, _window(check))


def _window(check: CheckResult) -> Window | None:
    for look in check.baseline if check.decided_on is None else ():
        if check.value in (statistics.fmean(look.values), *look.values):
            return look.first_step, look.last_step
    steps = [s for r in check.readings for s in (r.first_step, r.last_step) if s is not None]
    return check.decided_on or ((min(steps), max(steps)) if steps else None)


def _over(
    window: Window, check: CheckResult, other: CheckResult, base: RunRecord, store: Store
) -> Value | None:
    """What the base's run shows over the branch's window. None if it has no such steps."""
    if check.value is None:
        return None
    for look in other.baseline:
        if (look.first_step, look.last_step) == window:
            return Value(statistics.fmean(look.values), None, window)
    first, last = window
    text = check.check
    if check.baseline:
        text = f"mean(data[{check.readings[0].metric!r}], {first}, {last + 1}) > 0"
    cut = {
        metric: {s: v for s, v in logged.items() if s <= last}
        for metric, logged in store.history(base.id).items()
        if isinstance(logged, dict)
    }
    with suppress(CheckError):
        (again,) = Judge(Schedule(last)).verdict([History(cut)], [text]).checks
        if again.value is not None and (check.baseline or _window(again) == window):
            return Value(again.value, None, window)
    return None


def _measure_alike(one: str, other: str) -> bool:
    return one == other or (measure_of(one) is not None and measure_of(one) == measure_of(other))


def _is_tighter(check: str, before: str) -> bool:
    """True only where that is plain: the two differ only in bounds that have got stricter."""
    now, then = measure_of(check), measure_of(before)
    if not (now and then) or _NUMBER.sub("", check) != _NUMBER.sub("", before):
        return False
    pairs = zip(_NUMBER.findall(check), _NUMBER.findall(before), strict=False)
    changed = [float(number) for number, was in pairs if float(number) != float(was)]
    new, old = bounds_of(check), bounds_of(before)
    if not (new and old and set(changed) <= set(new)):
        return not changed or (changed == [now.tolerance] and now.tolerance < then.tolerance)
    return not ((now.worse <= 0 and new[0] < old[0]) or (now.worse >= 0 and new[-1] > old[-1]))


def _is_worse(check: CheckResult, record: RunRecord, nights: Sequence[RunRecord]) -> bool:
    """Whether a check that still holds has moved far from what the base's green nights show."""
    measure = measure_of(check.check)
    if check.status != "pass" or check.baseline or not (measure and measure.worse):
        return False
    usual = [
        value
        for night in nights
        if night.status == "pass" and (other := same_check(check.check, night)) is not None
        if _window(other) == _window(check)
        if (value := own_value(other, measure, night, 0)) is not None and math.isfinite(value)
    ]
    value = own_value(check, measure, record, 0)
    if value is None or len(usual) < MIN_NIGHTS:
        return False
    center = statistics.fmean(usual)
    spread = max(statistics.stdev(usual), RELATIVE_FLOOR * max(abs(center), 1))
    return measure.worse * (value - center) > DEVIATIONS * spread
