"""Which of a run's metrics left the baseline's range, and in what order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from check_metrics import History
from check_metrics.baseline.blocks import as_arrays
from check_metrics.baseline.file import Blocks, Others
from check_metrics.names import is_machine_quantity, is_training_level
from check_metrics.schedule import Schedule
from check_metrics.statistics.window_tests import Prior, fit_priors
from check_metrics.verdict import CheckResult
from harness.judge.metric_range import Curve, MetricRange
from harness.runs.explanation import Departure, Direction, Explanation

# The chance that a healthy run has any departure at all, among however many metrics.
CHANCE_RATE = 0.05
# The tests get this share of it. The rest is kept for heavy tails.
TESTS_SHARE = 0.4
# Of several attempts, one alone is more often an odd seed than a fault.
_LONE_SHARE = 0.02
# A metric that failed a baseline check has left its range, and only the step is in question.
_RATE_IF_PROVEN = 2.0
TIMING_TOLERANCE = 0.25
# A metric that healthy runs log only now and then is absent if it misses this many points.
_PATCHY_POINTS = 10


def find_departures(
    attempts: Sequence[History],
    baseline: Others,
    runs: int,
    schedule: Schedule,
    checks: Sequence[CheckResult] = (),
) -> Explanation:
    """`baseline` holds the blocks of `runs` runs. `checks` are those of the attempts' verdict."""
    failed = [check for check in checks if check.status == "fail" and check.parted_at is None]
    blamed = {reading.metric for check in failed for reading in check.readings}
    proven = {reading.metric for check in failed if check.baseline for reading in check.readings}
    search = _Search(
        [
            _Attempt(number, history, schedule.steps_done(history), not schedule.shortfall(history))
            for number, history in enumerate(attempts)
            if history
        ],
        schedule,
        named=len(attempts) > 1,
    )
    ranked: dict[bool, list[Departure]] = {}
    for timing in (False, True):
        ranges = {
            metric: MetricRange(metric, blocks, runs, TIMING_TOLERANCE * timing)
            for metric, blocks in baseline.blocks.items()
            if is_machine_quantity(metric) == timing
        }
        priors = fit_priors([one.spread for one in ranges.values() if not one.shared])
        found = []
        for metric, one in ranges.items():
            rate = TESTS_SHARE * CHANCE_RATE / (1 if metric in blamed else len(ranges))
            rate = _RATE_IF_PROVEN if metric in proven else rate
            found += search.earliest(metric, one, priors, rate, metric in blamed)
        ranked[timing] = [candidate.departure for candidate in sorted(found, key=_rank)]
    logged = set[str]().union(*attempts)
    return Explanation(
        departures=ranked[False],
        timings=ranked[True],
        compared=len(logged & baseline.blocks.keys()),
        baseline_runs=runs,
    )


def new_metrics(attempts: Sequence[History], known: Collection[str]) -> list[Departure]:
    """Those that the attempts logged, and no baseline run did."""
    found = {}
    for history in attempts:
        for metric, logged in history.items():
            if metric not in known and logged != {} and is_training_level(metric):
                step = next(iter(logged)) if isinstance(logged, dict) else 0
                found[metric] = Departure(metric=metric, step=step, direction="new")
    return [found[metric] for metric in sorted(found)]


@dataclass(frozen=True)
class _Attempt:
    number: int
    history: History
    steps_done: int
    finished: bool

    def curve(self, metric: str, blocks: Blocks) -> Curve:
        logged = self.history.get(metric, {})
        if not isinstance(logged, dict):
            # A lone number sums up the run, so only a whole run's can be compared.
            logged = {blocks.last[-1]: logged} if self.finished else {}
        return as_arrays(logged)


@dataclass(frozen=True)
class _Candidate:
    departure: Departure
    deviations: float = np.inf


def _rank(candidate: _Candidate) -> tuple[object, ...]:
    one = candidate.departure
    return one.direction == "absent", one.progress, not one.checked, -candidate.deviations


@dataclass(frozen=True)
class _Search:
    attempts: list[_Attempt]
    schedule: Schedule
    named: bool  # whether a departure says which attempt it is from

    def earliest(
        self, metric: str, healthy: MetricRange, priors: dict[int, Prior], rate: float, failed: bool
    ) -> list[_Candidate]:
        """The metric's first departure, if it has one."""
        blocks = healthy.blocks
        curves = [attempt.curve(metric, blocks) for attempt in self.attempts]

        def at(step: int, direction: Direction, attempt: int | None, **seen: object) -> Departure:
            progress = round(self._progress(metric, step, blocks), 6)
            where = {"metric": metric, "step": step, "direction": direction, "progress": progress}
            which = {"checked": failed, "attempt": attempt if self.named else None}
            return Departure.model_validate(where | which | seen)

        def exit_of(some: list[Curve], rate: float, attempt: int | None) -> list[_Candidate]:
            if (left := healthy.exit_of(some, priors, rate, failed)) is None:
                return []
            seen = {key: getattr(left, key) for key in ("window", "value", "low", "high")}
            direction: Direction = "above" if left.side > 0 else "below"
            return [_Candidate(at(left.step, direction, attempt, **seen), left.deviations)]

        several = len(curves) > 1
        found = exit_of(curves, (1 - _LONE_SHARE) * rate, None) if several else []
        alone = []
        for attempt, curve in zip(self.attempts, curves, strict=True):
            # One attempt can collapse, or run on, where the others do not.
            own_rate = _LONE_SHARE * min(rate, CHANCE_RATE) / len(curves) if several else rate
            own = [] if found else exit_of([curve], own_rate, attempt.number)
            for step, direction in self._breaks(metric, curve, blocks, attempt):
                own.append(_Candidate(at(step, direction, attempt.number)))
            alone += sorted(own, key=_rank)[:1]
        first = sorted(found + alone, key=_rank)[:1]
        if several and len(alone) == len(curves):
            first[0].departure.attempt = None
        return first

    def _breaks(
        self, metric: str, curve: Curve, blocks: Blocks, attempt: _Attempt
    ) -> list[tuple[int, Direction]]:
        """Where it turned NaN or infinite, and where it ceased to be logged."""
        steps, values = curve
        breaks: list[tuple[int, Direction]] = []
        if not blocks.has_nan and len(broken := steps[np.isnan(values)]):
            breaks.append((int(broken[0]), "not finite"))
        finite = steps[~np.isnan(values)]
        due = _next_due(blocks, int(finite[-1])) if len(finite) else blocks.first[0]
        if blocks.patchy:
            counted = np.searchsorted(np.cumsum(blocks.points), _PATCHY_POINTS)
            enough = not len(finite) and counted < len(blocks.last)
            missed = enough and self._got_past(metric, blocks.last[counted], blocks, attempt)
        else:
            missed = due is not None and self._got_past(metric, due, blocks, attempt)
        if missed and due is not None:
            only_nan = len(steps) and steps[-1] >= due
            gone: Direction = "stopped" if len(steps) else "absent"
            breaks.append((due, "not finite" if only_nan else gone))
        return breaks

    def _got_past(self, metric: str, step: int, blocks: Blocks, attempt: _Attempt) -> bool:
        """A run that dies mid-step has logged only some of that step's metrics."""
        before = self._progress(metric, step, blocks)
        if attempt.finished or self.schedule.max_steps is None:
            return attempt.finished and step <= (self.schedule.final_step(metric) or step)
        return before * self.schedule.max_steps < attempt.steps_done - 1.5

    def _progress(self, metric: str, step: int, blocks: Blocks) -> float:
        """Puts different step axes in one order."""
        final = self.schedule.final_step(metric) or 0
        first = self.schedule.first_step
        return (step - first) / max(max(final, blocks.last[-1]) - first + 1, 1)


def _next_due(blocks: Blocks, step: int) -> int | None:
    """The first step after this one at which the baseline's runs log the metric."""
    for first, last, points in zip(blocks.first, blocks.last, blocks.points, strict=True):
        if last > step:
            return first if first > step else step + max((last - first) // max(points - 1, 1), 1)
    return None
