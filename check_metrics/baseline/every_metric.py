"""`matches_baseline(data)`: holds every metric of training to the baseline, in one check.

Each metric is judged by the same rule as a check that names it, on its block means. The check's
false-alarm rate is divided among the metrics in advance, so it holds however they are related.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from check_metrics import names
from check_metrics.baseline import looks, rule
from check_metrics.baseline.alignment import CannotCompare, attempt_label, require_runs
from check_metrics.baseline.blocks import as_arrays, block_means, known_blocks, metrics_in
from check_metrics.baseline.compare import Seen, deciding, see
from check_metrics.baseline.file import Blocks, Others
from check_metrics.english import counted
from check_metrics.history import History, Series, json_number
from check_metrics.language.nodes import EveryMetricCheck
from check_metrics.schedule import Schedule
from check_metrics.statistics import spread
from check_metrics.statistics.spread import Array
from check_metrics.verdict import CheckResult, Reading

# The main reward and the main evaluation get this share of the rate, however many others there are.
HEADLINE_SHARE = 0.4
# A curve that every seed shares moves either plainly or not at all, so it needs little of the rate.
SHARED_WEIGHT = 0.2
# Another CPU may sum in another order.
LEAST_TOLERANCE = 1e-4
# A run must have this share of a metric's points: of one on a fixed schedule, and of any other.
COVERAGE, PATCHY_COVERAGE = 0.9, 0.75
# With fewer points than this, a metric that is logged now and then may be absent by chance.
FEW_POINTS = 10
TREND_DEVIATIONS = 4
MAX_NAMED = 4


@dataclass(frozen=True)
class _Curves:
    """One metric's block means, in the blocks that every attempt has filled."""

    blocks: Blocks
    first: list[int]
    last: list[int]
    points: Array
    baseline: Array
    judged: Array
    gap: float  # the smallest between two of the attempts' own values


def match_baseline(
    text: str,
    node: EveryMetricCheck,
    attempts: Sequence[History],
    baseline: tuple[Sequence[History], Others | None],
    schedule: Schedule,
    false_alarm: float,
    shared_by: int,
    remedy: str,
) -> CheckResult:
    """Its `baseline` evidence is always the headline metric's, so that nights form a trend."""
    runs, others = baseline
    try:
        require_runs(runs, remedy)
    except CannotCompare as obstacle:
        return CheckResult(text, obstacle.status, message=obstacle.reason)
    known = known_blocks(runs, others).blocks
    wanted = [m for m in sorted(known) if names.is_training_level(m) and not node.ignores(m)]
    curves, obstacles = {}, []
    for metric in wanted:
        try:
            if found := _curves_of(metric, known[metric], attempts, len(runs), schedule):
                curves[metric] = found
        except CannotCompare as obstacle:
            if obstacle.status == "fail":
                where = (Reading(metric, known[metric].first[0], known[metric].last[-1], 0),)
                return CheckResult(text, "fail", message=obstacle.reason, readings=where)
            obstacles.append(obstacle.reason)
    if not curves:
        reason = obstacles[0] if obstacles else "The baseline holds no metric of training."
        return CheckResult(text, "incomplete", message=f"{reason} {remedy}")

    headlines = [m for m in names.headline_metrics(wanted) if m in curves]
    shares = _shares(curves, headlines)
    seen = {
        metric: _looks_at(metric, one, known, node, false_alarm, shares[metric] / shared_by)
        for metric, one in curves.items()
    }
    decided = {metric: deciding(of_metric) for metric, of_metric in seen.items()}
    shown = deciding(list(decided.values()))
    status, headline = shown.finding.status, [*headlines, *curves][0]
    if obstacles and status != "fail":
        more = f" The same goes for {len(obstacles) - 1} more." * (len(obstacles) > 1)
        advice = f"If that is intended, add it to ignore=. {remedy}"
        return CheckResult(text, "incomplete", message=f"{obstacles[0]}{more} {advice}")
    if status == "pass":
        moved, shown = [headline], decided[headline]
        message = f"{counted(len(curves), 'metric')} compared. {headline!r}: {shown.message}"
    else:
        moved = [metric for metric, one in decided.items() if one.finding.status == status]
        moved.sort(key=lambda metric: decided[metric].surprise)
        also = f" Also moved: {_listed(moved[1:])}." * (len(moved) > 1)
        message = f"{moved[0]!r}: {shown.message}{also}"
    logged = [m for m in metrics_in(attempts) if names.is_training_level(m)]
    if unknown := [m for m in logged if m not in known and not node.ignores(m)]:
        message += f" Not in the baseline, so not compared: {_listed(unknown)}."
    return CheckResult(
        check=text,
        status=status,
        value=shown.value if moved[0] == headline else None,
        margin=shown.finding.margin if moved[0] == headline else None,
        message=message,
        readings=tuple(_reading(metric, curves[metric]) for metric in moved[:MAX_NAMED]),
        baseline=tuple(one.evidence for one in seen[headline]),
    )


def _curves_of(
    metric: str, blocks: Blocks, attempts: Sequence[History], runs: int, schedule: Schedule
) -> _Curves | None:
    """None for a metric that healthy runs log too seldom to be owed."""
    first, last, points = map(np.array, (blocks.first, blocks.last, blocks.points))
    final = schedule.final_step(metric)
    # A run that was made shorter is held to the baseline as far as it goes.
    due = last <= (math.inf if final is None or blocks.patchy or len(last) == 1 else final)
    logged = [_series(metric, run, blocks, final) for run in attempts]
    for index, series in enumerate(logged if not blocks.has_nan else ()):
        if broken := [step for step, value in series.items() if not math.isfinite(value)]:
            reason = f"{metric!r} is {json_number(series[broken[0]])} at step {broken[0]}."
            raise CannotCompare("fail", attempt_label(index) + reason)
    filled, means = due.copy(), []
    arrays = list(map(as_arrays, logged))
    for index, (steps, values) in enumerate(arrays):
        own, counts = block_means(steps, values, first, last)
        # Part of a block is not comparable with the whole of it where the curve has a trend.
        has = counts > 0 if blocks.patchy else counts == points
        needed = (PATCHY_COVERAGE if blocks.patchy else COVERAGE) * points[due].sum()
        lacks = points[due & has].sum() < needed or not (blocks.patchy or has[due][-1:].all())
        if not due.any() or (lacks and blocks.patchy and points.sum() < FEW_POINTS):
            return None
        fault = None
        if not len(steps):
            fault = f"The baseline has {metric!r}, but the run did not log it."
        elif lacks:
            gap = int(first[due & ~has][0])
            fault = f"From step {gap}, the run does not log {metric!r} as the baseline does."
        elif (steps > last[-1]).mean() > 1 - (PATCHY_COVERAGE if blocks.patchy else COVERAGE):
            fault = f"The run logs {metric!r} to step {steps[-1]}, and the baseline to {last[-1]}."
        if fault:
            raise CannotCompare("incomplete", attempt_label(index) + fault)
        filled &= has
        means.append(own)
    rows = np.array(blocks.means * (runs if len(blocks.means) == 1 else 1))
    values = np.concatenate([values[~np.isnan(values)] for _, values in arrays])
    kept = (first[filled].tolist(), last[filled].tolist(), points[filled].astype(float))
    return _Curves(
        blocks, *kept, rows[:, filled], np.array(means)[:, filled], spread.smallest_gap(values)
    )


def _series(metric: str, run: History, blocks: Blocks, final: int | None) -> Series:
    logged = run.get(metric, {})
    if not isinstance(logged, dict):
        return {blocks.last[-1]: logged}
    end = math.inf if final is None else max(final, blocks.last[-1])
    return {step: value for step, value in logged.items() if step <= end}


def _shares(curves: dict[str, _Curves], headlines: list[str]) -> dict[str, float]:
    """Trainers log one quantity under several names. Such twins are one test, with one share."""
    original: dict[bytes, str] = {}
    twin_of = {
        metric: original.setdefault(one.baseline.tobytes(), metric)
        if len(one.blocks.means) > 1
        else metric
        for metric, one in sorted(curves.items(), key=lambda item: item[0] not in headlines)
    }
    rest = {
        metric: SHARED_WEIGHT if len(curves[metric].blocks.means) == 1 else 1.0
        for metric in twin_of.values()
        if metric not in headlines
    }
    total = sum(rest.values())
    each = max(HEADLINE_SHARE / (1 - HEADLINE_SHARE) * total / max(len(headlines), 1), 1.0)
    weights = rest | dict.fromkeys(headlines, each)
    return {
        metric: weights[twin] / (total + each * len(headlines)) for metric, twin in twin_of.items()
    }


def _looks_at(
    metric: str,
    curves: _Curves,
    logged: Sequence[str] | dict[str, Blocks],
    node: EveryMetricCheck,
    false_alarm: float,
    share: float,
) -> list[Seen]:
    baseline, judged, points = curves.baseline, curves.judged, curves.points
    side = _side(metric, logged, baseline)
    learns = bool(side) and names.measures_learning(metric, logged)
    size = float(np.abs(baseline).max())
    is_constant = bool((baseline == baseline[0, 0]).all())
    is_schedule = names.is_learning_rate(metric) or (
        len(curves.blocks.means) == 1 and not is_constant
    )
    slack = 0.0 if is_schedule else spread.rounding_slack(size)
    gap = curves.gap or float(np.abs(judged - baseline[0]).min())
    quantum = min(gap, spread.MAX_RESOLUTION * (size or 1.0))
    # A count or a share can rest at a whole number in every run that was seen, and still move.
    rests = is_constant and baseline[0, 0].is_integer() and points.sum() >= FEW_POINTS
    event = gap if rests and not learns else max(curves.blocks.grain, quantum * is_constant)
    seen = []
    for look in looks.over_blocks(points):
        part = slice(look.start, look.stop)
        weights = points[part] / points[part].sum()
        level = float(np.abs(baseline[:, part]).mean())
        least = spread.least_spread(baseline[:, part], quantum, level, points[part])
        sample = rule.Sample(
            baseline[:, part] @ weights,
            judged[:, part] @ weights,
            side,
            slack + max(node.tolerance, LEAST_TOLERANCE) * level,
            max(least, event / points[part].sum()),
        )
        # Norms and gaps have spikes in healthy runs, so in those one attempt decides nothing.
        fell_back = None
        if learns and not look.is_early:
            start = float(baseline[:, 0].mean())
            fell_back = rule.fallen_back(sample, start, list(judged[:, : look.stop]))
        span = (curves.first[look.start], curves.last[look.stop - 1])
        seen.append(see(sample, span, false_alarm, share * look.share, fell_back))
    return seen


def _side(metric: str, logged: Sequence[str] | dict[str, Blocks], baseline: Array) -> int:
    """A name can mislead, so a metric that healthy runs make worse is held on both sides."""
    side = names.worse_side(metric, logged)
    moved = baseline[:, -1] - baseline[:, 0]
    is_worsening = side * moved.mean() > TREND_DEVIATIONS * spread.spread_between(moved)
    return 0 if is_worsening else side


def _reading(metric: str, curves: _Curves) -> Reading:
    return Reading(metric, curves.first[0], curves.last[-1], int(curves.points.sum()))


def _listed(metrics: Sequence[str]) -> str:
    more = len(metrics) - MAX_NAMED
    return ", ".join(map(repr, metrics[:MAX_NAMED])) + f" and {more} more" * (more > 0)
