"""Puts the metrics that `matches_baseline` finds fault with in the order in which they moved.

It has no test of its own. A recipe without that check is explained by what the check would find.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

from check_metrics import CheckError, History
from check_metrics.baseline.alignment import CannotCompare
from check_metrics.baseline.block_curves import BrokenCurve, curves_of
from check_metrics.baseline.blocks import known_blocks
from check_metrics.baseline.compare import deciding
from check_metrics.baseline.every_metric import look_at_all
from check_metrics.baseline.onset import onset_of
from check_metrics.judge import Judge
from check_metrics.language import nodes
from check_metrics.language.parser import parse
from check_metrics.names import is_machine_quantity
from check_metrics.schedule import Schedule
from check_metrics.verdict import BaselineEvidence, CheckResult
from harness.runs.explanation import Departure, Direction, Explanation

# Timings move with the machine's load, so they count only beyond this share of their level.
TIMING_TOLERANCE = 0.25
# Without the check, no rerun will confirm what it finds, so it gets only a part of its rate.
UNCHECKED_SHARING = 4


def find_departures(
    attempts: Sequence[History], judge: Judge, checks: Sequence[CheckResult] = ()
) -> Explanation:
    """`judge` holds the baseline, and `checks` are those of the attempts' verdict."""
    parsed = [(check, _parsed(check, judge.schedule)) for check in checks]
    node = next((node for _, node in parsed if isinstance(node, nodes.EveryMetricCheck)), None)
    sharing = sum(isinstance(one, nodes.NeedsBaseline) and not c.advisory for c, one in parsed)
    search = _Search(attempts, judge, checks, max(sharing, 1) if node else UNCHECKED_SHARING)
    found = search.departures(node or nodes.EveryMetricCheck(), timings=False)
    found |= search.departures(nodes.EveryMetricCheck(tolerance=TIMING_TOLERANCE), timings=True)
    # A check that names its metric has the rate to itself, and so may see a slighter shift.
    for check, one in parsed:
        if isinstance(one, nodes.BaselineCheck) and not check and (look := check.deciding_look):
            found.setdefault(one.metric, search.shifted(one.metric, look, None, 0.0))
    ranked = sorted(found.values(), key=search.rank)
    return Explanation(
        departures=[one for one in ranked if not is_machine_quantity(one.metric)],
        timings=[one for one in ranked if is_machine_quantity(one.metric)],
        compared=len(search.compared),
        baseline_runs=len(judge.baseline),
    )


def _parsed(check: CheckResult, schedule: Schedule) -> nodes.Check | None:
    """None for a result that is no check of metrics, such as a test's assertion."""
    with suppress(CheckError):
        return parse(check.check, schedule)
    return None


def _numbers(look: BaselineEvidence, alone: int | None) -> dict[str, Any]:
    value = fmean(look.values) if alone is None else look.values[alone]
    return {"window": look.window, "value": value, "low": look.low, "high": look.high}


class _Search:
    def __init__(
        self, attempts: Sequence[History], judge: Judge, checks: Sequence[CheckResult], sharing: int
    ) -> None:
        self._judge, self._sharing, self._is_one_run = judge, sharing, len(attempts) == 1
        self._blocks = known_blocks(judge.baseline, judge.summary).blocks
        red = (c for c in checks if c.status in ("fail", "suspect") and c.parted_at is None)
        self._checked = {reading.metric for check in red for reading in check.readings}
        self.compared: set[str] = set()
        self._deviations: dict[str, float] = {}
        schedule = judge.schedule
        finished = [n for n, run in enumerate(attempts) if run and not schedule.shortfall(run)]
        longest = max(range(len(attempts)), key=lambda n: schedule.steps_done(attempts[n]))
        self._numbers, self._is_finished = finished or [longest], bool(finished)
        self._runs = [attempts[number] for number in self._numbers]
        # A run that died is compared as far as it got.
        ends = {
            metric: max(next(reversed(series)), schedule.first_step)
            for metric, series in self._runs[0].items()
            if isinstance(series, dict) and series
        }
        self._schedule = schedule if finished else replace(schedule, final_steps=ends)

    def departures(self, node: nodes.EveryMetricCheck, timings: bool) -> dict[str, Departure]:
        judge = self._judge
        baseline, rates = (judge.baseline, judge.summary), (judge.false_alarm, self._sharing)
        survey = look_at_all(node, self._runs, baseline, self._schedule, *rates, timings)
        self.compared |= (survey.seen.keys() | survey.obstacles.keys()) & set().union(*self._runs)
        found = {}
        for metric, looks in survey.seen.items():
            if (seen := deciding(looks)).decision.status == "pass":
                continue
            departure = self.shifted(metric, seen.evidence, seen.decision.collapsed, seen.tolerance)
            # A look that lies wholly after the onset shows the whole of the shift.
            later = [one for one in looks if one.evidence.first_step >= departure.step]
            if later and (shown := deciding(later)).decision.status == seen.decision.status:
                numbers = _numbers(shown.evidence, shown.decision.collapsed)
                departure = departure.model_copy(update=numbers)
            found[metric] = departure
        for metric, obstacle in survey.obstacles.items():
            if isinstance(obstacle, BrokenCurve) and (
                self._is_finished or obstacle.status == "fail"
            ):
                # The check names the first attempt that breaks. If that is the first, all may.
                found[metric] = self._at(
                    metric, obstacle.step, obstacle.kind, obstacle.attempt or None
                )
        return found

    def shifted(
        self, metric: str, look: BaselineEvidence, alone: int | None, tolerance: float
    ) -> Departure:
        """`alone` is the attempt that shows the shift, where the attempts together do not."""
        runs = self._runs if alone is None else [self._runs[alone]]
        numbers = _numbers(look, alone)
        side, step = (1 if numbers["value"] > (look.low + look.high) / 2 else -1), look.first_step
        series = [logged for run in runs if isinstance(logged := run.get(metric), dict)]
        with suppress(CannotCompare):
            blocks, count = self._blocks.get(metric), len(self._judge.baseline)
            if (
                blocks
                and series
                and (curves := curves_of(metric, blocks, runs, count, self._schedule))
            ):
                step = onset_of(curves, series, side, look.last_step, tolerance)
        departure = self._at(metric, step, "above" if side > 0 else "below", alone)
        self._deviations[departure.metric] = abs(look.deviations)
        return departure.model_copy(update=numbers)

    def rank(self, one: Departure) -> tuple[object, ...]:
        deviations = self._deviations.get(one.metric, math.inf)
        return one.direction == "absent", one.progress, not one.checked, -deviations

    def _at(self, metric: str, step: int, direction: Direction, attempt: int | None) -> Departure:
        # The share of the run puts different step axes in one order.
        schedule, blocks = self._judge.schedule, self._blocks.get(metric)
        final = max(schedule.final_step(metric) or 0, blocks.last[-1] if blocks else step)
        progress = (step - schedule.first_step) / max(final - schedule.first_step + 1, 1)
        return Departure(
            metric=metric,
            step=step,
            direction=direction,
            progress=round(progress, 6),
            checked=metric in self._checked,
            attempt=None if self._is_one_run or attempt is None else self._numbers[attempt],
        )
