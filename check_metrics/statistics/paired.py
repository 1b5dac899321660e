"""Decides from pairs of runs, each at one seed, whether the head trains worse than the base.

A pair is reduced to the difference of its two means over a window, so whatever the seed does to
both runs cancels. Each test is a paired t-test. Its error rate is divided in advance among the
numbers of pairs at which it may be read (alpha spending: Lan and DeMets 1983, "Discrete sequential
boundaries for clinical trials", here by the union bound), so it may be read after every pair.
"No worse" is a test of non-inferiority: the whole interval must lie within a margin.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtr, stdtrit

from check_metrics.baseline import DEFAULT_FALSE_ALARM, looks
from check_metrics.english import counted
from check_metrics.errors import CheckError
from check_metrics.history import History, Series
from check_metrics.language import nodes
from check_metrics.language.windows import Everything, describe_span, select
from check_metrics.names import is_learning_rate
from check_metrics.pace import logging_interval
from check_metrics.schedule import Schedule
from check_metrics.statistics import spread
from check_metrics.statistics.grid import Grid, on_one_grid
from check_metrics.statistics.targets import Target, targets_of

Outcome = Literal["worse", "different", "no worse", "same", "undecided"]

MIN_PAIRS = 3
# A head that is worse by the whole margin passes at most this often.
MISS_RATE = 0.05
# The margin in deviations between the base's seeds. A nightly baseline check sees about as much.
MARGIN_DEVIATIONS = 3.0
# The margin's limits, as shares of the metric's size. Wild seeds must not excuse a large loss.
LEAST_MARGIN, MOST_MARGIN = 0.001, 0.25
# Pairs can prove a difference too small to matter. Below this share of the margin, it never fails.
NEGLIGIBLE = 1 / 6
# The rest of the false-alarm rate is kept for heavy tails.
TESTS_SHARE = 0.6
# While some difference is this unlikely by chance, more pairs are run before the head may pass.
SCREEN = 0.1


@dataclass(frozen=True)
class PairedDifference:
    """The head's mean less the base's, over some steps of one metric.

    `low` to `high` holds the true difference with a chance of 90%, however many looks were taken.
    """

    metric: str
    first_step: int
    last_step: int
    base: float  # the base's own mean
    difference: float
    low: float
    high: float
    margin: float  # how much worse the head may be and still pass
    p_value: float  # of this look alone
    outcome: Outcome
    required: bool  # whether it must be within the margin for the head to pass


@dataclass(frozen=True)
class PairedDecision:
    """`differences` start with those that decided. `lack` is evidence that more seeds won't add."""

    outcome: Outcome
    pairs: int
    message: str
    differences: tuple[PairedDifference, ...] = ()
    lack: str | None = None


class _Lacking(Exception):
    """A metric cannot be compared."""


class _Diverged(Exception):
    """The head logged NaN or infinity in a metric that the base did not."""


def judge_pairs(
    pairs: Sequence[tuple[History, History]],
    *,
    max_pairs: int,
    checks: Sequence[nodes.Check] = (),
    metrics: Sequence[str] = (),
    schedule: Schedule | None = None,
    false_alarm: float = DEFAULT_FALSE_ALARM,
    two_sided: bool = False,
    margin: float | None = None,
) -> PairedDecision:
    """Call it after each pair of (base, head), with the same options, until it is decided.

    `margin` is in the metrics' own units. By default it is three deviations between seeds.
    """
    count, failed = len(pairs), _failed(two_sided)
    if count > max_pairs or (margin is not None and not margin > 0):
        raise CheckError(f"Give a margin above 0, and at most max_pairs ({max_pairs}) pairs.")
    targets = targets_of(pairs[0][0], checks, metrics, two_sided) if pairs else []
    grids, lacks = {}, []
    for target in targets:
        try:
            grids[target] = _grid_of(target, pairs, schedule or Schedule())
        except _Diverged as error:
            return PairedDecision(failed, count, str(error))
        except _Lacking as error:
            lacks += [str(error)] * target.required
    if pairs and not any(target.required for target in targets):
        lacks.append(
            "No metric is known to measure learning. Add a check that names one, such as "
            'mean(data["score"], last=20) > 0.5.'
        )
    if _ignores_seed(grids, count):
        lacks.append("Different seeds gave the same curves, so the trainer ignores its seed.")
        grids = {}
    if count < MIN_PAIRS or not grids:
        message = lacks[0] if lacks else f"It takes {MIN_PAIRS} pairs of runs or more to decide."
        return PairedDecision("undecided", count, message, lack=next(iter(lacks), None))

    spent = 1 / count / sum(1 / number for number in range(MIN_PAIRS, max_pairs + 1))
    rates = _Rates(false_alarm * TESTS_SHARE * spent, MISS_RATE * spent, count == max_pairs)
    weights = {target: len(grids) if target.required else 1 for target in grids}
    found = [
        difference
        for target, grid in grids.items()
        for difference in _differences(
            target, grid, weights[target] / sum(weights.values()), rates, margin, two_sided
        )
    ]
    order = {failed: 0, "undecided": 1}
    found.sort(key=lambda one: (order.get(one.outcome, 2), not one.required, one.p_value))
    outcome = found[0].outcome
    if lacks and outcome != failed:
        return PairedDecision("undecided", count, lacks[0], tuple(found), lacks[0])
    return PairedDecision(outcome, count, _message(found[0], count), tuple(found))


def _failed(two_sided: bool) -> Outcome:
    return "different" if two_sided else "worse"


@dataclass(frozen=True)
class _Rates:
    """The error rates that this number of pairs may spend."""

    false_alarm: float
    miss: float
    is_last: bool


def _grid_of(target: Target, pairs: Sequence[tuple[History, History]], schedule: Schedule) -> Grid:
    """Its rows are the first pair's base and head, then the second pair's, and so on."""
    metric, curves = target.metric, []
    for number, pair in enumerate(pairs, start=1):
        base, head = (_points(target, run, schedule) for run in pair)
        if not all(map(math.isfinite, base.values())):
            raise _Lacking(f"In pair {number}, {metric!r} is not finite in the base.")
        if broken := [step for step, value in head.items() if not math.isfinite(value)]:
            where = f"at step {broken[0]} in the head"
            raise _Diverged(f"In pair {number}, {metric!r} is not finite {where}.")
        for side, points, other in (("base", base, head), ("head", head, base)):
            if not points or (other and _falls_short(points, other)):
                raise _Lacking(f"In pair {number}, the {side} lacks steps of {metric!r}.")
        curves += [base, head]
    if (grid := on_one_grid(curves)) is None:
        raise _Lacking(f"The runs log {metric!r} over different steps.")
    return grid


def _points(target: Target, run: History, schedule: Schedule) -> Series:
    logged, final = run.get(target.metric, {}), schedule.final_step(target.metric)
    if not isinstance(logged, dict):
        return {final or 0: logged}
    kept = {step: value for step, value in logged.items() if final is None or step <= final}
    return kept and select(target.metric, kept, target.window, schedule).points


def _falls_short(points: Series, other: Series) -> bool:
    """Whether one run ends well before the other, or leaves a hole that the other does not."""
    steps, others = list(points), list(other)
    if set(steps) < set(others) and len({*np.diff(others).tolist()}) == 1:
        return logging_interval(points) == logging_interval(other) or steps[-1] < others[-1]
    # Irregular steps leave gaps by chance, but not many times the widest of the other run.
    widest = np.diff([others[0], *steps, others[-1]]).max()
    return bool(widest > 4 * np.diff(others).max(initial=1))


def _ignores_seed(grids: dict[Target, Grid], count: int) -> bool:
    """Repeats of one pair are no more evidence than that pair, unless its runs are alike too."""
    if count < 2 or not grids:
        return False
    values = np.hstack([grid.values for grid in grids.values()])
    return bool((values[2:] == values[:-2]).all() and (values[0] != values[1]).any())


def _differences(
    target: Target,
    grid: Grid,
    share: float,
    rates: _Rates,
    given_margin: float | None,
    two_sided: bool,
) -> Iterator[PairedDifference]:
    base, head = grid.values[::2], grid.values[1::2]
    count, columns = base.shape
    whole = isinstance(target.window, Everything)
    windows = looks.whole_curve(columns) if whole else looks.one_window(columns)
    # A change that sets off more slowly and then catches up is different, but not worse.
    windows = [look for look in windows if not (look.is_early and target.side)]
    quantum, size = spread.resolution(base, head), float(np.abs(base).max())
    slack = 0.0 if is_learning_rate(target.metric) else spread.rounding_slack(size)
    tails = 1 if target.side else 2
    for look in windows:
        before, after, steps = look.of(base), look.of(head), slice(look.start, look.stop)
        level, difference = float(before.mean()), float((after - before).mean())
        magnitude = max(abs(level), abs(level - float(base[:, 0].mean())))
        floor = spread.least_spread((head - base)[:, steps], quantum, magnitude)
        error = max(spread.spread_between(after - before), floor) / math.sqrt(count)
        seed_floor = spread.least_spread(base[:, steps], quantum, magnitude)
        margin = MARGIN_DEVIATIONS * max(spread.spread_between(before), seed_floor)
        if target.required and magnitude:
            margin = min(margin, MOST_MARGIN * magnitude)
        margin = given_margin or max(margin, LEAST_MARGIN * magnitude)
        tolerance = slack + target.tolerance * (abs(level) if target.is_relative else 1)
        excess = (difference * target.side if target.side else abs(difference)) - tolerance
        p_value = min(tails * float(stdtr(count - 1, -excess / error)), 1.0)
        reach = -float(stdtrit(count - 1, rates.miss)) * error
        own_share = share * look.share / sum(one.share for one in windows)
        matters = excess > NEGLIGIBLE * margin
        required = target.required and not look.is_early
        outcome: Outcome
        if matters and p_value < rates.false_alarm * own_share:
            outcome = _failed(two_sided)
        elif (
            excess + reach >= margin
            if required
            else excess > max(margin, MARGIN_DEVIATIONS * spread.spread_between(before, after))
        ) or (matters and p_value < SCREEN * own_share and not rates.is_last):
            outcome = "undecided"
        else:
            outcome = "same" if two_sided else "no worse"
        interval = (difference, difference - reach, difference + reach)
        span = (target.metric, grid.first[look.start], grid.last[look.stop - 1])
        yield PairedDifference(
            *span, level, *interval, margin + tolerance, p_value, outcome, required
        )


def _message(one: PairedDifference, count: int) -> str:
    measured = (
        f"Over {counted(count, 'pair')} of runs, {one.metric!r} at "
        f"{describe_span(one.first_step, one.last_step)} is {one.base:.4g} in the base, and "
        f"differs by {one.difference:+.3g} in the head "
        f"(90% interval {one.low:+.3g} to {one.high:+.3g})."
    )
    ending = {
        "worse": f"The head is worse (p = {one.p_value:.2g}).",
        "different": f"The head is different (p = {one.p_value:.2g}).",
        "no worse": f"The head is not worse by the margin of {one.margin:.2g}.",
        "same": f"That is within the margin of {one.margin:.2g}.",
        "undecided": f"Against a margin of {one.margin:.2g}, that takes more seeds to decide.",
    }
    return f"{measured} {ending[one.outcome]}"
