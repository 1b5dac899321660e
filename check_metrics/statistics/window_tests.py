"""Tests whether some runs differ from the baseline's in any window. Pure functions on arrays.

Curves are arrays of runs by blocks. Each test is a two-sample t-test of one weighted sum of blocks.
A few runs say little about their spread, so it is moderated by what all the metrics show (Smyth
2004, "Linear models and empirical Bayes methods for assessing differential expression").
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, polygamma, stdtr

from check_metrics.statistics.spread import Array, step_variance, variance_between

LEVEL_WIDTHS = (1, 3, 8, 20)
CHANGE_WIDTHS = (1, 3, 8)
# With fewer blocks, a metric's noise is too uncertain to borrow strength by.
MIN_BLOCKS_TO_MODERATE = 8
# Real seeds have heavy tails, so other metrics never count for more degrees of freedom than this.
MAX_PRIOR_FREEDOM = 8.0
NOISE_REACH = 4
# A seed can pass through a phase this many times earlier or later than the others do. So a window
# is granted this share of the widest spread that the baseline shows within that reach.
PHASE_REACH, PHASE_SHARE = 3.0, 0.35


@dataclass(frozen=True)
class Windows:
    """A row for each test. A level test reads a window's mean. A change test takes the mean of the
    window before off it, and with that whatever sets one seed apart for the whole run.
    """

    start: NDArray[np.int64]
    stop: NDArray[np.int64]
    kind: NDArray[np.int64]  # the width; negative for a change, and 0 for the whole run
    level: Array  # tests by blocks: the weights of the window's mean
    weights: Array  # those of what is tested
    share: Array  # of the metric's rate of chance findings
    in_reach: NDArray[np.bool_]  # tests by tests: those of its kind within PHASE_REACH


@dataclass(frozen=True)
class Spread:
    """What one metric's baseline runs say about each test."""

    windows: Windows
    runs: int
    variance: Array
    noise: Array  # the variance that step-to-step noise alone implies
    out_of_phase: Array  # the variance that is granted for being early or late


@dataclass(frozen=True)
class Prior:
    """Variance as a multiple of noise among all metrics, and its degrees of freedom."""

    ratio: float
    freedom: float


@lru_cache(maxsize=64)
def windows_of(points: tuple[int, ...]) -> Windows:
    count = len(points)
    spans = [(0, count, 0)]
    for kind in (*LEVEL_WIDTHS, *(-width for width in CHANGE_WIDTHS)):
        width = abs(kind)
        earliest, latest = (width if kind < 0 else 0), count - width
        if latest > earliest and (kind > 0 or count >= MIN_BLOCKS_TO_MODERATE):
            starts = {*range(earliest, latest, (width + 1) // 2), latest}
            spans += [(start, start + width, kind) for start in sorted(starts)]
    start, stop, kinds = np.array(spans).T

    def mean_over(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> Array:
        inside = (starts[:, None] <= np.arange(count)) & (np.arange(count) < stops[:, None])
        weights = inside * np.array(points)
        return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1))

    level = mean_over(start, stop)
    before = mean_over(start + np.minimum(kinds, 0), start)
    _, kind_of, sizes = np.unique(kinds, return_inverse=True, return_counts=True)
    share = 1 / (len(sizes) * sizes[kind_of])
    ends = np.cumsum(points)[stop - 1]
    near = np.abs(np.log(ends[:, None] / ends)) <= np.log(PHASE_REACH)
    in_reach = near & (kinds[:, None] == kinds)
    return Windows(start, stop, kinds, level, level - before, share, in_reach)


def block_noise(baseline: Array, points: Array) -> Array:
    """Each block's variance from step-to-step noise, as the blocks near it show that noise."""
    if len(points) < 2:
        return np.zeros(len(points))
    of_a_point = step_variance(baseline, points)
    distance = np.abs(np.arange(len(points))[:, None] - np.arange(len(of_a_point)) - 0.5)
    near = distance < NOISE_REACH
    return np.asarray(near @ of_a_point / near.sum(axis=1) / points)


def spread_of(baseline: Array, points: tuple[int, ...], noise: Array) -> Spread:
    windows = windows_of(points)
    variance = variance_between((baseline - baseline.mean(axis=0)) @ windows.weights.T)
    implied = windows.weights**2 @ noise
    # A window with no noise is one that the code fixes, and that has no phase.
    widest = (windows.in_reach * np.maximum(variance - implied, 0)).max(axis=1) * (implied > 0)
    return Spread(windows, len(baseline), variance, implied, PHASE_SHARE**2 * widest)


def fit_priors(spreads: Sequence[Spread]) -> dict[int, Prior]:
    """For each kind of test, by the moments of the logarithms (Smyth, section 6.2)."""
    logs: dict[int, list[Array]] = {}
    sampling: dict[int, list[float]] = {}
    for spread in filter(_can_moderate, spreads):
        half = (spread.runs - 1) / 2
        usable = (spread.variance > 0) & (spread.noise > 0)
        bias, variance = digamma(half) - np.log(half), float(polygamma(1, half))
        for kind in np.unique(spread.windows.kind[usable]).tolist():
            own = usable & (spread.windows.kind == kind)
            ratios = np.log(spread.variance[own]) - np.log(spread.noise[own])
            logs.setdefault(kind, []).append(ratios - bias)
            sampling.setdefault(kind, []).append(variance)
    halves = np.geomspace(MAX_PRIOR_FREEDOM / 2, 0.01, 100)
    priors = {}
    for kind, by_metric in logs.items():
        pooled = np.concatenate(by_metric)
        excess = pooled.var() - np.mean(sampling[kind])
        half = float(np.interp(excess, polygamma(1, halves), halves))
        ratio = float(np.exp(pooled.mean() + digamma(half) - np.log(half)))
        # One metric's windows all share its seeds' offsets, so it takes several to know the ratio.
        known = len(by_metric) - 1 if kind >= 0 else MAX_PRIOR_FREEDOM
        # The wider a window, the more of its spread is the seeds' own, and the less is noise.
        is_wide = kind == 0 or kind > max(CHANGE_WIDTHS)
        priors[kind] = Prior(ratio, min(2 * half, known, MAX_PRIOR_FREEDOM / (1 + 2 * is_wide)))
    return priors


def p_values(spread: Spread, priors: dict[int, Prior], shifts: Array, least: Array) -> Array:
    """Two-sided, for each test. `shifts` are the judged runs less the baseline's mean, and `least`
    is the smallest deviation that a test may assume.
    """
    windows, attempts = spread.windows, len(shifts)
    sums = shifts @ windows.weights.T
    freedom = spread.runs + attempts - 2
    own = ((spread.runs - 1) * spread.variance + attempts * sums.var(axis=0)) / freedom
    ratio, borrowed = np.zeros((2, len(own)))
    for kind, prior in priors.items() if _can_moderate(spread) else ():
        ratio[windows.kind == kind], borrowed[windows.kind == kind] = prior.ratio, prior.freedom
    moderated = (freedom * own + borrowed * ratio * spread.noise) / (freedom + borrowed)
    # Moderation only ever widens a metric's own spread: a few may differ from all the rest.
    variance = np.maximum.reduce([own, moderated, spread.noise, spread.out_of_phase, least**2])
    error = np.sqrt(variance * (1 / spread.runs + 1 / attempts))
    return np.asarray(2 * stdtr(freedom + borrowed, -np.abs(sums.mean(axis=0)) / error))


def onset(scores: Array, most: float = np.inf) -> int:
    """Where the rise began that lasts to the end of `scores`, which are in deviations.

    It is the last restart of Page's cumulative sum (1954, "Continuous inspection schemes"), tuned
    to half of the rise. A rise that keeps growing is dated from where it passed `most`.
    """
    lengths = np.arange(len(scores), 0, -1)
    tails = np.cumsum(scores[::-1])[::-1]
    likeliest = np.argmax(tails / np.sqrt(lengths))
    allowance = min(tails[likeliest] / lengths[likeliest] / 2, most)
    gains = np.cumsum((np.minimum(scores, 1e3 * abs(allowance)) - allowance)[::-1])[::-1]
    return int(np.argmax(gains))


def _can_moderate(spread: Spread) -> bool:
    return bool(spread.windows.level.shape[1] >= MIN_BLOCKS_TO_MODERATE)
