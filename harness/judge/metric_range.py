"""One metric's range among the baseline's runs, and where some other runs leave it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from check_metrics.baseline.blocks import Steps, block_means
from check_metrics.baseline.file import Blocks
from check_metrics.names import is_learning_rate
from check_metrics.statistics import window_tests
from check_metrics.statistics.spread import ROUNDING, ROUNDING_FACTOR, Array, variance_between

Curve = tuple[Steps, Array]

# The file's six digits, and sums in another order.
RELATIVE_ROUNDING = 2e-5
# A curve that every seed shares is set by the code if it has this many levels, or points.
_SCHEDULE_LEVELS, _SETTING_POINTS = 4, 10
# A count that is off by this share of itself need not be so twice.
_GROSS = 0.4
# A spike counts only beyond this many deviations, and if upwards, this many times the level.
_SPIKE_DEVIATIONS, _SPIKE_FACTOR = 12, 10
_SPIKE_POINTS = 10  # a block this wide is no spike
_PLAINLY_OUT = 6.0  # deviations
_TINIEST = 1e-150


@dataclass(frozen=True)
class Exit:
    """`value`, `low` and `high` are means over `window`, where it is first plain."""

    step: int
    side: int
    deviations: float
    window: tuple[int, int]
    value: float
    low: float
    high: float


class MetricRange:
    """`tolerance` is the share of the metric's level by which it may move and not count."""

    def __init__(self, metric: str, blocks: Blocks, runs: int, tolerance: float = 0.0) -> None:
        self.blocks = blocks
        self.first, self.last = np.array(blocks.first), np.array(blocks.last)
        self.points, self.means = np.array(blocks.points, float), np.array(blocks.means)
        self.shared = len(self.means) == 1
        self.runs = runs if self.shared else len(self.means)
        self.center = self.means.mean(axis=0)
        size = np.abs(self.means).max(axis=0)
        levels = np.unique(self.center[size > 1e-12])
        is_schedule = self.shared and len(levels) >= _SCHEDULE_LEVELS
        is_rate = is_learning_rate(metric)
        self._tiny = (size < ROUNDING) & (not (is_schedule or is_rate))
        rounding = np.maximum(ROUNDING, ROUNDING_FACTOR * size)
        self._slack = np.where(self._tiny, rounding, max(RELATIVE_ROUNDING, tolerance) * size)
        # A count or a share rests at a whole number until something rare happens.
        is_whole = float(np.median(self.center)).is_integer()
        is_constant = not is_whole and self.points.sum() >= _SETTING_POINTS
        self._is_setting = is_schedule or is_rate or is_constant

    @cached_property
    def noise(self) -> Array:
        # A KL is 0 until the first update, however much it varies afterwards.
        fixed = 0 if self.blocks.grain > ROUNDING else int(np.cumprod(self._tiny).sum())
        fixed = 0 if fixed == len(self.points) else fixed
        noise = window_tests.block_noise(self.means[:, fixed:], self.points[fixed:])
        if self.blocks.grain:
            # Where a few runs happened to have no event, they could have had some.
            noise = np.maximum(
                noise, np.mean(noise * self.points[fixed:]) / self.points[fixed:] / 4
            )
        return np.concatenate([np.zeros(fixed), noise])

    @cached_property
    def spread(self) -> window_tests.Spread:
        return window_tests.spread_of(self.means, self.blocks.points, self.noise)

    def exit_of(
        self,
        curves: Sequence[Curve],
        priors: dict[int, window_tests.Prior],
        rate: float,
        failed: bool = False,
    ) -> Exit | None:
        """Of the curves together. Healthy ones have one with a chance of about `rate`, or less.

        `failed` says that a check has found fault with this metric already.
        """
        reduced = [block_means(*curve, self.first, self.last) for curve in curves]
        means, counts = map(np.array, zip(*reduced, strict=True))
        shifts = self._shifts(means, counts)
        if self.shared:
            return self._exit_from_shared(curves, means, shifts, rate, failed)
        return self._exit_from_spread(curves, means, shifts, priors, rate, failed)

    def _shifts(self, means: Array, counts: Array) -> Array:
        """Each run less the baseline's mean, less what rounding or a part of a block explains."""
        low, high = self._envelope
        partial = (counts != self.points) & (not self.blocks.patchy)
        slack = self._slack + partial * np.maximum(high - self.center, self.center - low)
        shifts = np.nan_to_num(means - self.center)
        beyond = np.sign(shifts) * np.maximum(np.abs(shifts) - slack, 0)
        return np.asarray(beyond * np.sqrt(np.minimum(counts / self.points, 1)))

    @cached_property
    def _envelope(self) -> tuple[Array, Array]:
        """What the mean curve stays within during each block, if it is smooth."""
        padded = np.pad(self.center, 1, mode="reflect", reflect_type="odd")
        near = np.array([padded[:-2], self.center, padded[2:]])
        return near.min(axis=0), near.max(axis=0)

    def _exit_from_shared(
        self, curves: Sequence[Curve], means: Array, shifts: Array, rate: float, failed: bool
    ) -> Exit | None:
        off = (shifts != 0).all(axis=0)
        events = np.flatnonzero(off)
        if not len(events):
            return None
        if self._is_setting or failed or len(curves) > 1:
            block = int(events[0])
        else:
            # Rare events fall on all runs alike, so each is this run's with one chance in runs + 1.
            needed = int(np.ceil(np.log(rate) / -np.log(self.runs + 1)))
            needed = min(needed, max(len(off) // 2 + 1, 2))
            size = np.abs(self.center)
            is_large = np.abs(shifts[0]) * self.points >= size * _GROSS
            # Over many steps, a share that rests at 0 or 1 can move all the way by chance.
            gross = np.flatnonzero(off & is_large & (size > (self.points.sum() >= _SETTING_POINTS)))
            starts = gross[:1].tolist()
            if len(events) >= needed:
                starts.append(
                    window_tests.onset(off[: events[min(2 * needed, len(events)) - 1] + 1] * 1.0)
                )
            if not starts:
                return None
            block = min(starts)
        side = int(np.sign(shifts[0, block]))
        steps, values = curves[0]
        inside = (self.first[block] <= steps) & (steps <= self.last[block])
        edge = self._envelope[side > 0][block]
        outside = steps[inside & (side * (values - edge) > self._slack[block])]
        step = outside[0] if len(outside) else self.first[block]
        return self._exit(int(step), side, np.inf, means, block, block + 1)

    def _exit_from_spread(
        self,
        curves: Sequence[Curve],
        means: Array,
        shifts: Array,
        priors: dict[int, window_tests.Prior],
        rate: float,
        failed: bool,
    ) -> Exit | None:
        tests = self.spread.windows
        deviation = np.sqrt(np.maximum(variance_between(self.means), self.noise))
        deviation = np.maximum.reduce([deviation, self.blocks.grain / self.points, self._slack / 4])
        deviation = np.maximum(deviation, _TINIEST)
        one_event = self.blocks.grain / ((tests.level > 0) @ self.points)
        if len(curves) == 1 and not failed:
            shifts = self._without_spikes(shifts, deviation)
        tamed = self._without_skew(shifts, deviation)
        p = window_tests.p_values(self.spread, priors, tamed, np.maximum(one_event, _TINIEST))
        sides = np.sign(tamed.mean(axis=0) @ tests.weights.T)
        # Whatever was tested, every attempt must lie beyond every baseline run.
        beyond = (sides * (shifts @ tests.level.T)).min(axis=0)
        reach = (sides * ((self.means - self.center) @ tests.level.T)).max(axis=0)
        logged = (tests.weights != 0) @ np.isnan(means).any(axis=0) == 0
        found = np.flatnonzero((p < rate * tests.share) & (beyond > reach) & logged)
        if not len(found):
            return None
        earliest = found[np.argmin(tests.stop[found])]
        side = int(sides[earliest])
        overlapping = found[(sides[found] == side) & (tests.start[found] < tests.stop[earliest])]
        clearest = overlapping[np.argmin(p[overlapping])]
        scores = side * shifts.mean(axis=0) / deviation * np.sqrt(len(curves))
        block = window_tests.onset(scores[: tests.stop[earliest]])
        step = self._step_near(block, curves, side, deviation)
        start, stop = max(int(tests.start[clearest]), block), int(tests.stop[clearest])
        return self._exit(step, side, float(scores[block:stop].max()), means, start, stop)

    def _without_spikes(self, shifts: Array, deviation: Array) -> Array:
        """A healthy run's loss can leap for a step and recover. It takes a rerun to say more."""
        if len(self.points) < window_tests.MIN_BLOCKS_TO_MODERATE:
            return shifts
        is_slight = np.abs(shifts) < _SPIKE_DEVIATIONS * deviation
        if self.means.min() >= 0:
            is_slight |= (shifts > 0) & (
                shifts * self.points < _SPIKE_FACTOR * self.means.max(axis=0)
            )
        # The first block has only one neighbour to be held to. The last may be a run's dying step.
        padded = np.concatenate([shifts[0, 1:2], shifts[0], shifts[0, -1:]])
        beside = np.array([padded[:-2], padded[2:], np.zeros(len(self.points))])
        held = np.clip(shifts, beside.min(axis=0), beside.max(axis=0))
        return np.where(is_slight & (self.points < _SPIKE_POINTS), held, shifts)

    def _without_skew(self, shifts: Array, deviation: Array) -> Array:
        """A norm or a length has a long upper tail, so a rise counts by its logarithm."""
        if self.means.min() < 0:
            return shifts
        scale = np.maximum(self.center, 8 * deviation)
        tamed = scale * np.log1p(np.maximum(shifts, 0) / scale)
        return np.where((shifts > 0) & ~self._tiny, tamed, shifts)

    def _step_near(self, block: int, curves: Sequence[Curve], side: int, deviation: Array) -> int:
        """Dates an exit within its block, or the one before, by the run's own points."""
        before = max(block - 1, 0)
        if self.points[before : block + 1].max() == 1:
            return int(self.first[block])
        steps, values = map(np.concatenate, zip(*curves, strict=True))
        near = (self.first[before] <= steps) & (steps <= self.last[block]) & ~np.isnan(values)
        steps, step_of, counts = np.unique(steps[near], return_inverse=True, return_counts=True)
        if not len(steps):
            return int(self.first[block])
        expected = np.interp(steps, self.first / 2 + self.last / 2, self.center)
        off = side * (np.bincount(step_of, values[near]) / counts - expected)
        of_a_point = max(np.sqrt(self.noise[block] * self.points[block]), deviation[block])
        scores = off / max(of_a_point, self._slack[block])
        # A spike is over before its block is, so what follows the rise must not date it.
        sums = np.cumsum(scores - scores.max() / 4)
        end = int(np.argmax(sums - np.minimum.accumulate(np.append(0.0, sums[:-1]))))
        return int(steps[window_tests.onset(scores[: end + 1], _PLAINLY_OUT)])

    def _exit(
        self, step: int, side: int, deviations: float, means: Array, start: int, stop: int
    ) -> Exit:
        logged = start + np.flatnonzero(~np.isnan(means[:, start:stop]).any(axis=0))
        weights = self.points[logged] / self.points[logged].sum()
        healthy, value = self.means[:, logged] @ weights, (means[:, logged] @ weights).mean()
        window = int(self.first[logged[0]]), int(self.last[logged[-1]])
        low, high = float(healthy.min()), float(healthy.max())
        return Exit(step, side, deviations, window, float(value), low, high)
