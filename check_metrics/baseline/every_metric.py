"""`matches_baseline(data)`: holds every metric of training to the baseline, in one check.

Each metric is judged by the same rule as a check that names it, on its block means. The check's
false-alarm rate is divided among the metrics in advance, so it holds however they are related.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from check_metrics import names
from check_metrics.baseline import looks, rule
from check_metrics.baseline.alignment import CannotCompare, require_runs
from check_metrics.baseline.block_curves import FEW_POINTS, BlockCurves, curves_of
from check_metrics.baseline.blocks import known_blocks, metrics_in
from check_metrics.baseline.compare import Seen, deciding, see
from check_metrics.baseline.file import BlockSummary
from check_metrics.english import counted
from check_metrics.history import History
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
TREND_DEVIATIONS = 4
MAX_NAMED = 4


@dataclass(frozen=True)
class Survey:
    """By metric, the headline first. `unknown` are those that only the attempts logged."""

    seen: dict[str, list[Seen]]
    readings: dict[str, Reading]
    obstacles: dict[str, CannotCompare]
    unknown: list[str]


def match_baseline(
    text: str,
    node: EveryMetricCheck,
    attempts: Sequence[History],
    baseline: tuple[Sequence[History], BlockSummary | None],
    schedule: Schedule,
    false_alarm: float,
    shared_by: int,
    remedy: str,
) -> CheckResult:
    """Its `baseline` evidence is always the headline metric's, so that nights form a trend."""
    try:
        require_runs(baseline[0], remedy)
    except CannotCompare as obstacle:
        return CheckResult(text, obstacle.status, message=obstacle.reason)
    survey = look_at_all(node, attempts, baseline, schedule, false_alarm, shared_by)
    seen, obstacles = survey.seen, [obstacle.reason for obstacle in survey.obstacles.values()]
    if broken := [one for one in survey.obstacles.values() if one.status == "fail"]:
        first = sorted(broken, key=lambda one: one.readings[0].first_step or 0)[:MAX_NAMED]
        more = f" The same goes for {len(broken) - MAX_NAMED} more." * (len(broken) > MAX_NAMED)
        message = " ".join(one.reason for one in first) + more
        readings = tuple(one.readings[0] for one in first)
        return CheckResult(text, "fail", message=message, readings=readings)
    if not seen:
        reason = obstacles[0] if obstacles else "The baseline holds no metric of training."
        return CheckResult(text, "incomplete", message=f"{reason} {remedy}")
    decided = {metric: deciding(of_metric) for metric, of_metric in seen.items()}
    shown = deciding(list(decided.values()))
    status, headline = shown.decision.status, next(iter(seen))
    if obstacles and status != "fail":
        more = f" The same goes for {len(obstacles) - 1} more." * (len(obstacles) > 1)
        advice = f"If that is intended, add it to ignore=. {remedy}"
        return CheckResult(text, "incomplete", message=f"{obstacles[0]}{more} {advice}")
    if status == "pass":
        moved, shown = [headline], decided[headline]
        message = f"{counted(len(seen), 'metric')} compared. {headline!r}: {shown.message}"
    else:
        moved = [metric for metric, one in decided.items() if one.decision.status == status]
        moved.sort(key=lambda metric: decided[metric].surprise)
        also = f" Also moved: {_listed(moved[1:])}." * (len(moved) > 1)
        message = f"{moved[0]!r}: {shown.message}{also}"
    if unknown := survey.unknown:
        message += f" Not in the baseline, so not compared: {_listed(unknown)}."
    return CheckResult(
        check=text,
        status=status,
        value=shown.value if moved[0] == headline else None,
        margin=shown.decision.margin if moved[0] == headline else None,
        message=message,
        readings=tuple(survey.readings[metric] for metric in moved[:MAX_NAMED]),
        baseline=tuple(one.evidence for one in seen[headline]),
        decided_on=shown.evidence.window,
        other_look=None if moved[0] == headline else shown.evidence,
    )


def look_at_all(
    node: EveryMetricCheck,
    attempts: Sequence[History],
    baseline: tuple[Sequence[History], BlockSummary | None],
    schedule: Schedule,
    false_alarm: float,
    shared_by: int,
    timings: bool = False,
) -> Survey:
    """With `timings` it looks at the readings of the machine instead, which no verdict reads."""
    is_of_kind = names.is_machine_quantity if timings else names.is_training_level

    def is_wanted(metric: str) -> bool:
        return is_of_kind(metric) and not node.ignores(metric)

    known = known_blocks(*baseline).blocks
    headlines = names.headline_metrics(list(filter(is_wanted, known)))
    curves, obstacles = {}, {}
    for metric in dict.fromkeys([*headlines, *filter(is_wanted, sorted(known))]):
        try:
            if found := curves_of(metric, known[metric], attempts, len(baseline[0]), schedule):
                curves[metric] = found
        except CannotCompare as obstacle:
            obstacles[metric] = obstacle
    shares = _shares(curves, [metric for metric in headlines if metric in curves])
    seen = {
        metric: _looks_at(metric, one, known, node, false_alarm, shares[metric] / shared_by)
        for metric, one in curves.items()
    }
    readings = {
        m: Reading(m, c.first[0], c.last[-1], int(c.points.sum())) for m, c in curves.items()
    }
    unknown = [m for m in metrics_in(attempts) if is_wanted(m) and m not in known]
    return Survey(seen, readings, obstacles, unknown)


def _shares(curves: dict[str, BlockCurves], headlines: list[str]) -> dict[str, float]:
    """Trainers log one quantity under several names. Such twins are one test, with one share."""
    original: dict[bytes, str] = {}
    twin_of = {
        metric: original.setdefault(one.baseline.tobytes(), metric)
        if len(one.blocks.means) > 1
        else metric
        for metric, one in curves.items()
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
    curves: BlockCurves,
    logged: Collection[str],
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


def _side(metric: str, logged: Collection[str], baseline: Array) -> int:
    """A name can mislead, so a metric that healthy runs make worse is held on both sides."""
    side = names.worse_side(metric, logged)
    moved = baseline[:, -1] - baseline[:, 0]
    is_worsening = side * moved.mean() > TREND_DEVIATIONS * spread.spread_between(moved)
    return 0 if is_worsening else side


def _listed(metrics: Sequence[str]) -> str:
    more = len(metrics) - MAX_NAMED
    return ", ".join(map(repr, metrics[:MAX_NAMED])) + f" and {more} more" * (more > 0)
