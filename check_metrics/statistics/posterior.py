"""The chance that each commit is the first bad one, from the scores themselves.

A run's score is its side's level plus Student-t noise (Lange, Little and Taylor 1989, "Robust
statistical modeling using the t distribution"). Both levels and both spreads are unknown. They
are integrated out on a grid, so every run teaches them, and doubt about them is carried along.

Positions count from the good end, 0, to the bad end. Higher scores are better.
"""

import numpy as np
from numpy.typing import NDArray

from check_metrics.statistics.spread import Array, robust_spread

Positions = NDArray[np.int64]

FREEDOM = 4
# In units of the gap between the ends. The floor is what a deterministic score is given.
SPREADS = np.geomspace(0.02, 3, 16)
# A level, in spreads from the median of its end's runs.
OFFSETS = np.linspace(-2, 2, 17)
# The share of a side's runs that look like the other side's, and the prior of each share. The
# second is for healthy seeds that collapse, and for a fault that bites only some seeds.
STRAY_SHARES, STRAY_PRIOR = np.array([0.001, 0.2]), np.array([0.75, 0.25])
SAME_SPREAD_PRIOR = 0.8
# A score that grows this many times over is compared by its order of magnitude.
LOG_SCALE_FROM = 30
_LOG_SCALE_SPAN = 1e-6
_CLIP_SPREADS = 4
_HUGE = 1e150


def first_bad(positions: Positions, scores: Array, commits: int) -> Array:
    """Entry i is the chance that position i + 1 is the first bad one. Both ends need runs."""
    order = np.argsort(positions, kind="stable")
    positions, scores = positions[order], scores[order]
    at_good, at_bad = positions == 0, positions == commits
    scores = _standardised(scores, at_good, at_bad)
    # The candidates between two probed commits split the runs alike.
    splits = np.flatnonzero(np.diff(positions)) + 1
    good = _side(scores, scores[at_good], scores[at_bad], splits)
    bad = _side(scores[::-1], scores[at_bad], scores[at_good], len(scores) - splits)
    joint = (good[:, :, None] + bad[:, None, :]).reshape(len(splits), -1)
    candidates = positions[splits] - positions[splits - 1]
    weights = np.repeat(np.exp(joint - joint.max()) @ _SPREAD_PRIOR, candidates)
    return np.asarray(weights / weights.sum())


def separation(good: Array, bad: Array) -> float:
    """The gap between the ends, in deviations."""
    at_good = np.arange(len(good) + len(bad)) < len(good)
    scores = _standardised(np.concatenate([good, bad]), at_good, ~at_good)
    return 2 / (_spread(scores[at_good]) + _spread(scores[~at_good]))


def _side(scores: Array, own_end: Array, other_end: Array, counts: Positions) -> Array:
    """The log likelihood that the first `count` runs share a level, by count and by spread."""
    spreads = SPREADS[:, None]
    levels = np.median(own_end) + spreads * OFFSETS
    own = _density(scores[:, None, None], levels, spreads)
    other = _density(scores, np.median(other_end), _spread(other_end))[:, None, None]
    logs = np.stack(
        [
            np.log((1 - share) * own + share * other).cumsum(axis=0)[counts - 1] + np.log(prior)
            for share, prior in zip(STRAY_SHARES, STRAY_PRIOR, strict=True)
        ]
    )
    peak = logs.max(axis=(0, 3))
    # The prior on the level is flat, and its grid is as wide as the spread.
    return np.asarray(peak + np.log(np.exp(logs - peak[:, :, None]).sum(axis=(0, 3)) * SPREADS))


def _density(scores: Array, level: Array | float, spread: Array | float) -> Array:
    """Student's t, less its constant."""
    return np.asarray(
        (1 + ((scores - level) / spread) ** 2 / FREEDOM) ** -(FREEDOM / 2 + 0.5) / spread
    )


def _spread(scores: Array) -> float:
    return max(robust_spread(scores), float(SPREADS[0]))


def _standardised(scores: Array, at_good: NDArray[np.bool], at_bad: NDArray[np.bool]) -> Array:
    """Finite, with the good end near 0 and the bad end near -1."""
    finite = np.isfinite(scores)
    scores = np.clip(scores, -_HUGE, _HUGE)
    if (finite & at_good).any() and (finite & at_bad).any():
        small, large = (np.median(np.abs(scores[finite & end])) for end in (at_good, at_bad))
        if large > LOG_SCALE_FROM * small:
            scores = np.arcsinh(scores / max(small, large * _LOG_SCALE_SPAN, 1 / _HUGE))
    if not finite.all():
        # NaN is worse than any number, but not so far out that the numbers look alike.
        known = scores[finite] if finite.any() else np.zeros(1)
        scores = np.where(finite, scores, known.min() - (np.ptp(known) or abs(known[0]) or 1))
    good, bad = scores[at_good], scores[at_bad]
    gap = max(np.median(good) - np.median(bad), 0) or np.ptp(scores[at_good | at_bad]) or 1
    scores = (scores - np.median(good)) / gap
    # Under heavy tails a score far below the bad end would favour neither side.
    reach = _CLIP_SPREADS * max(_spread(scores[at_good]), _spread(scores[at_bad]))
    return np.asarray(np.clip(scores, -1 - reach, reach))


def _spread_prior() -> Array:
    """Flat in the logarithm. The sides may well share a spread, but need not."""
    count = len(SPREADS)
    return (SAME_SPREAD_PRIOR * np.eye(count) + (1 - SAME_SPREAD_PRIOR) / count).ravel()


_SPREAD_PRIOR = _spread_prior()
