"""Every estimate of how much healthy runs differ from each other.

Values hold one number for each run. Curves are arrays of runs by steps.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

# Below this relative difference, two values are the same number summed in another order.
RELATIVE_FLOOR = 1e-5
# A value below this is float32's rounding of 0, which another CPU may make several times larger.
ROUNDING, ROUNDING_FACTOR = 1e-5, 10
# A gap wider than this share of a metric's size is a difference, not its resolution.
MAX_RESOLUTION = 0.05
# Step noise is itself estimated, so only this share of it is held to be certain.
NOISE_FLOOR_SHARE = 0.5


def variance_between(*groups: Array) -> Array:
    """Of runs about the mean of their own group, pooled. For curves, it is taken at each step."""
    squares = sum(((group - group.mean(axis=0)) ** 2).sum(axis=0) for group in groups)
    return np.asarray(squares / sum(len(group) - 1 for group in groups))


def spread_between(*groups: ArrayLike) -> float:
    """The standard deviation between runs, pooled over the groups."""
    return math.sqrt(variance_between(*(np.asarray(group, float) for group in groups)))


def robust_spread(values: Array) -> float:
    """The same for normal values, but a collapsed run counts by its distance, not its square."""
    return float(np.abs(values - np.median(values)).mean()) * math.sqrt(math.pi / 2)


def spread_in_sequence(values: Array) -> float:
    """The deviation from one run to the next, which neither a step nor a wild run inflates."""
    jumps = np.abs(np.diff(values))
    # A quantile above the median, since a coarse metric often repeats itself.
    typical = float(np.quantile(jumps, 0.75)) / NormalDist().inv_cdf(0.875)
    return (typical or float(jumps.mean())) / math.sqrt(2)


def step_variance(curves: Array, points: Array) -> Array:
    """The variance of one logged point, as each pair of neighbouring columns shows it.

    A column is the mean of `points` points. Successive differences estimate noise under any trend
    (von Neumann 1941, "Distribution of the ratio of the mean square successive difference to the
    variance").
    """
    return np.asarray(variance_between(np.diff(curves)) / (1 / points[1:] + 1 / points[:-1]))


def resolution(baseline: Array, judged: Array, log: bool = False) -> float:
    """The smallest step that the metric moves by: 1/32 for a reward over 32 samples."""
    size = 1.0 if log else float(np.abs(baseline).max()) or 1.0
    # Each side is taken alone if it can be, since a stored baseline is rounded.
    gap = smallest_gap(baseline, judged) or smallest_gap(np.append(baseline, judged))
    return min(gap, MAX_RESOLUTION * size)


def smallest_gap(*groups: Array) -> float:
    """Between two different values of one group. It is 0 if no group has two."""
    gaps = np.concatenate([np.diff(np.unique(group)) for group in groups])
    return float(gaps.min()) if gaps.size else 0.0


def least_spread(curves: Array, quantum: float, size: float, points: Array | None = None) -> float:
    """The spread that the curves' means must have, however close a few of them happened to fall.

    `quantum` is the metric's resolution, and `size` its magnitude.
    """
    points = np.ones(curves.shape[1]) if points is None else points
    width = float(points.sum())
    # Rounding to a grid adds a variance of quantum**2 / 12 to each point (Sheppard's correction).
    floors = [RELATIVE_FLOOR * size, quantum / math.sqrt(12 * width), math.ulp(1.0) ** 4]
    if curves.shape[1] > 1:
        noise = float(step_variance(curves, points).mean())
        floors.append(math.sqrt(NOISE_FLOOR_SHARE * noise / width))
    return max(floors)


def rounding_slack(size: float) -> float:
    """How far a metric may move unremarked if it is so small that it is only rounding error."""
    return max(ROUNDING, ROUNDING_FACTOR * size) if size < ROUNDING else 0.0
