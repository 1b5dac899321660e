"""What a baseline says about checks: how safe the present ones are, and which to add."""

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy.special import stdtr

from check_metrics import History, names
from check_metrics.judge import Judge
from check_metrics.language.nodes import BaselineCheck, EveryMetricCheck, NeedsBaseline
from check_metrics.statistics.spread import spread_between
from harness.runs.plan import RunPlan

# A metric "learns" if it moves, start to end, by this many deviations of its ending.
TREND_DEVIATIONS = 4


@dataclass(frozen=True)
class Review:
    """`flake_rate` is how often the check would fail a healthy run."""

    check: str
    deviations: float | None = None
    flake_rate: float | None = None
    remark: str = ""


def review_checks(plan: RunPlan, judge: Judge) -> list[Review]:
    sharing = sum(
        isinstance(node, NeedsBaseline) and not entry.advisory
        for node, entry in zip(plan.checks, plan.recipe.checks, strict=True)
    )
    return [
        _review_baseline_check(entry.check, judge, judge.false_alarm / max(sharing, 1))
        if isinstance(node, NeedsBaseline)
        else _review_bound(entry.check, judge)
        for node, entry in zip(plan.checks, plan.recipe.checks, strict=True)
    ]


def suggest_checks(plan: RunPlan, judge: Judge) -> list[Review]:
    """A baseline check for each metric of the baseline that has none."""
    if any(isinstance(node, EveryMetricCheck) for node in plan.checks):
        return []
    covered = {node.metric for node in plan.checks if isinstance(node, BaselineCheck)}
    texts = [_check_for(m, judge.baseline) for m in judge.baseline[0] if m not in covered]
    reviews = [_review_baseline_check(text, judge, judge.false_alarm) for text in texts if text]
    return [review for review in reviews if review.flake_rate is not None]


def _review_bound(text: str, judge: Judge) -> Review:
    results = [judge.verdict([run], [text]).checks[0] for run in judge.baseline]
    margins = [result.margin for result in results if result.margin is not None]
    failed = sum(result.status == "fail" for result in results)
    remark = f"Fails {failed} of the {len(results)} baseline runs." if failed else ""
    if len(margins) < len(results) and not failed and all(r.status == "pass" for r in results):
        return Review(text, remark="Holds on every baseline run.")
    if len(margins) < len(results):
        return Review(text, remark=next(r.message for r in results if r.margin is None))
    mean, spread = statistics.mean(margins), spread_between(margins)
    if not spread:
        return Review(text, None, failed / len(results), remark or "The same on every run.")
    # The chance that one more run falls past the bound, by the normal prediction interval.
    error = spread * math.sqrt(1 + 1 / len(margins))
    return Review(text, mean / spread, float(stdtr(len(margins) - 1, -mean / error)), remark)


def _review_baseline_check(text: str, judge: Judge, false_alarm: float) -> Review:
    # A stored run holds only some metrics step by step, so it stands in for a run on those.
    at_its_share = replace(judge, false_alarm=false_alarm, summary=None)
    (result,) = at_its_share.verdict(judge.baseline[:1], [text]).checks
    if not result.baseline:
        return Review(text, remark=result.message)
    look = result.baseline[0]
    remark = (
        f"Detects a shift of {look.shift_text} in a level of {look.low:.3g} to {look.high:.3g}."
    )
    return Review(text, None, false_alarm, remark)


def _check_for(metric: str, runs: Sequence[History]) -> str | None:
    curves = [list(logged.values()) for run in runs if isinstance(logged := run.get(metric), dict)]
    values = [value for curve in curves for value in curve]
    if len(curves) < len(runs) or not all(map(math.isfinite, values)) or len(set(values)) < 2:
        return None
    series = f"data[{json.dumps(metric, ensure_ascii=False)}]"
    log = ", log=True" if min(values) > 0 else ""
    direction = names.direction_of(metric, runs[0])
    function = "not_below_baseline" if direction == "higher" else "not_above_baseline"
    if names.is_machine_quantity(metric):
        return f"{function}({series}, tolerance=0.1, log=True)" if log and direction else None
    if names.is_norm(metric):
        return f"near_baseline({series}{log})"
    # A name can mislead, so a metric that clearly moves the other way is held on both sides.
    if direction and _trend(curves) != (-1 if direction == "higher" else 1):
        return f"{function}({series})"
    return f"near_baseline({series})"


def _trend(curves: list[list[float]]) -> int:
    tenth = max(min(map(len, curves)) // 10, 1)
    ends = [statistics.mean(curve[-tenth:]) for curve in curves]
    moved = statistics.mean(ends) - statistics.mean(statistics.mean(c[:tenth]) for c in curves)
    clear = abs(moved) > TREND_DEVIATIONS * spread_between(ends)
    return int(math.copysign(1, moved)) if clear else 0
