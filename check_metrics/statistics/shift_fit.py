"""Says what a change looked like: its size, whether it came at once, and when it began.

Each shape goes from one level to another. All are fitted with Student-t noise, so that a collapsed
seed moves nothing, by iteratively reweighted least squares (Lange, Little and Taylor 1989, "Robust
statistical modeling using the t distribution", JASA 84).
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from check_metrics.statistics.spread import Array, spread_in_sequence

Indices = NDArray[np.intp]

FREEDOM = 5
# Real seeds are skewed, so the range is cut wider than the 95% that it should hold.
COVERAGE = 0.98
MIN_SLIDE_NIGHTS = 5
MIN_LEVEL_NIGHTS = 3
# In log-likelihood. A way back is one more parameter, picked from many nights.
RETURN_MARGIN = 4.0
_ROUNDS = 3
_CLIP_SPREADS = 5
_SMOOTHING = 5


@dataclass(frozen=True)
class Change:
    """Indices are into the fitted values. For a step, `start` and `end` are the same."""

    start: int  # the first value that it touched
    end: int  # the first value at the new level
    earliest: int  # `start` is from here to `latest`, with a probability of COVERAGE
    latest: int
    before: float
    after: float
    likelihood: float  # its logarithm

    def curve(self, count: int) -> Array:
        (shape,) = _ramps(np.array([self.start]), np.array([self.end]), count)
        return np.asarray(self.before + (self.after - self.before) * shape)


def tamed(values: Array) -> Array:
    """With wild nights pulled in to a few deviations beyond any level that the series held."""
    levels = np.median(sliding_window_view(values, _SMOOTHING), axis=1)
    reach = _CLIP_SPREADS * spread_in_sequence(values)
    return np.asarray(np.clip(values, levels.min() - reach, levels.max() + reach))


def fit_change(values: Array, direction: int, spread: float) -> Change:
    """The likeliest step or slide. The range of its start allows for every shape that fits."""
    count = len(values)
    starts, ends = np.triu_indices(count)
    usable = (starts >= 1) & (starts <= count - MIN_LEVEL_NIGHTS) & (ends >= MIN_LEVEL_NIGHTS)
    starts, ends = starts[usable], ends[usable]
    before, size, likelihood = _fit(values, _ramps(starts, ends, count), spread)
    is_step = starts == ends
    # Before the data, a step is as likely as a slide, and no time scale is favoured for a slide.
    prior = np.where(is_step, 0, 1 / (ends - starts + 1))
    prior = np.where(is_step, 1 / is_step.sum(), prior / prior.sum())
    if (facing := size * direction > 0).any():
        likelihood = np.where(facing, likelihood, -np.inf)
    posterior = prior * np.exp(likelihood - likelihood.max())
    posterior /= posterior.sum()
    is_slide = ends - starts + 1 >= MIN_SLIDE_NIGHTS
    of_its_kind = is_slide if posterior[is_slide].sum() > 0.5 else is_step
    best = int(np.where(of_its_kind, likelihood, -np.inf).argmax())
    so_far = np.bincount(starts, posterior).cumsum()
    earliest, latest = np.searchsorted(so_far, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]).tolist()
    start = int(starts[best])
    return Change(
        start,
        int(ends[best]),
        min(earliest, start),
        max(latest, start),
        float(before[best]),
        float(before[best] + size[best]),
        float(likelihood.max()),
    )


def find_return(values: Array, near: int, lasting: Change, spread: float) -> int | None:
    """Where a change that began near `near` went back, if that fits better than its lasting."""
    count = len(values)
    grid = np.meshgrid(np.arange(max(near - 2, MIN_LEVEL_NIGHTS), near + 3), np.arange(count))
    starts, backs = (axis.ravel() for axis in grid)
    usable = (backs >= starts + MIN_LEVEL_NIGHTS) & (backs <= count - MIN_LEVEL_NIGHTS)
    if not usable.any():
        return None
    starts, backs = starts[usable], backs[usable]
    spells = _ramps(starts, starts, count) - _ramps(backs, backs, count)
    likelihood = _fit(values, spells, spread)[2]
    is_better = likelihood.max() > lasting.likelihood + RETURN_MARGIN
    return int(backs[likelihood.argmax()]) if is_better else None


def likelihood_of(residuals: Array, spread: float) -> float:
    squares = residuals[None] ** 2
    variance = np.full((1, 1), spread**2)
    for _ in range(_ROUNDS):
        variance = _variance(squares, _weights(squares, variance), spread)
    return float(_log_likelihood(squares, variance)[0])


def _ramps(starts: Indices, ends: Indices, count: int) -> Array:
    """A row for each shape, which goes from 0 to 1."""
    since = np.arange(count) - starts[:, None] + 1
    return np.asarray(np.clip(since / (ends - starts + 1)[:, None], 0, 1))


def _fit(values: Array, shapes: Array, spread: float) -> tuple[Array, Array, Array]:
    """Each shape's first level, size and log-likelihood."""
    weights, variance = np.ones_like(shapes), np.full((len(shapes), 1), spread**2)
    for _ in range(_ROUNDS):
        total = weights.sum(axis=1)
        mean_shape = (weights * shapes).sum(axis=1) / total
        centred = shapes - mean_shape[:, None]
        leverage = weights * centred
        size = leverage @ values / (leverage * centred).sum(axis=1)
        before = weights @ values / total - size * mean_shape
        squares = (values - before[:, None] - size[:, None] * shapes) ** 2
        weights = _weights(squares, variance)
        variance = _variance(squares, weights, spread)
    return before, size, _log_likelihood(squares, variance)


def _weights(squares: Array, variance: Array) -> Array:
    return (FREEDOM + 1) / (FREEDOM + squares / variance)


def _variance(squares: Array, weights: Array, spread: float) -> Array:
    # The floor keeps a shape from winning by passing through repeated values exactly.
    return np.asarray((weights * squares).mean(axis=1, keepdims=True).clip((spread / 2) ** 2))


def _log_likelihood(squares: Array, variance: Array) -> Array:
    each = (FREEDOM + 1) * np.log1p(squares / (FREEDOM * variance)) + np.log(variance)
    return np.asarray(-each.sum(axis=1) / 2)
