"""Dates a shift that a baseline check has found. It decides nothing."""

from collections.abc import Sequence

import numpy as np

from check_metrics.baseline.block_curves import BlockCurves
from check_metrics.baseline.blocks import as_arrays
from check_metrics.history import Series
from check_metrics.statistics.spread import Array, step_variance, variance_between

# A block's noise is estimated from this many blocks on each side of it.
NOISE_REACH = 4
# A shift that keeps growing is dated from where it passed this many deviations.
_PLAINLY_OUT = 6.0
_TINIEST = 1e-150


def onset_of(
    curves: BlockCurves, runs: Sequence[Series], side: int, until: int, tolerance: float
) -> int:
    """The step, up to `until`, from which `runs` lie above (side 1) or below the baseline.

    It finds the block first, and then the step within that block or the one before.
    """
    first, last, points = np.array(curves.first), np.array(curves.last), curves.points
    center, noise = curves.baseline.mean(axis=0), _noise_of_a_point(curves)
    deviation = np.sqrt(np.maximum(variance_between(curves.baseline), noise / points))
    least = max(tolerance, _TINIEST)
    deviation = np.maximum(deviation, np.maximum(curves.blocks.grain / points, least))
    scores = side * (curves.judged.mean(axis=0) - center) / deviation
    block = _start_of_rise(scores[: max(int((first <= until).sum()), 1)])
    if (scores[:block] < -_PLAINLY_OUT).sum() > 1:
        # It left on the other side and crossed over, as a gradient does when learning is slower.
        side, block = -side, _start_of_rise(-scores[:block])
    before = max(block - 1, 0)
    steps, values = map(np.concatenate, zip(*map(as_arrays, runs), strict=True))
    near = (first[before] <= steps) & (steps <= last[block]) & ~np.isnan(values)
    if points[before : block + 1].max() == 1 or not near.any():
        return int(first[block])
    steps, step_of, counts = np.unique(steps[near], return_inverse=True, return_counts=True)
    means = np.bincount(step_of, values[near]) / counts
    shifts = side * (means - np.interp(steps, first / 2 + last / 2, center))
    return int(steps[_start_of_rise(shifts / max(np.sqrt(noise[block]), deviation[block]))])


def _noise_of_a_point(curves: BlockCurves) -> Array:
    """In each block, the variance from step to step that the blocks near it show."""
    count = len(curves.points)
    if count < 2:
        return np.zeros(count)
    near = np.abs(np.arange(count)[:, None] - np.arange(count - 1) - 0.5) < NOISE_REACH
    return np.asarray(near @ step_variance(curves.baseline, curves.points) / near.sum(axis=1))


def _start_of_rise(scores: Array) -> int:
    """The last restart of Page's cumulative sum (1954, "Continuous inspection schemes").

    `scores` are in deviations. The sum is tuned to half of the rise.
    """
    # A spike is over before the run is, so what follows the rise must not date it.
    sums = np.cumsum(scores - scores.max() / 4)
    end = int(np.argmax(sums - np.minimum.accumulate(np.append(0.0, sums[:-1]))))
    scores, lengths = scores[: end + 1], np.arange(end + 1, 0, -1)
    tails = np.cumsum(scores[::-1])[::-1]
    likeliest = np.argmax(tails / np.sqrt(lengths))
    allowance = min(tails[likeliest] / lengths[likeliest] / 2, _PLAINLY_OUT)
    gains = np.cumsum((np.minimum(scores, 1e3 * abs(allowance)) - allowance)[::-1])[::-1]
    return int(np.argmax(gains))
