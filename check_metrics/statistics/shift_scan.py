"""Says whether a series changed level, by ranks. Pure functions; docs/drift.md gives the rates.

This is the change point model: after each new value, every split of the values so far gets a
Mann-Whitney test, and the largest decides (Ross 2015, "Parametric and nonparametric sequential
change detection in R: the cpm package", Journal of Statistical Software 66(3)). Ranks keep the
false-alarm rate whatever the tails are.
"""

from typing import NamedTuple

import numpy as np

from check_metrics.statistics.spread import Array

MIN_NIGHTS = 15
MIN_BEFORE = 8
# Set on simulated series, so that about 3.5% of healthy ones cross on any of 60 mornings.
ONE_SIDED_LIMIT = 3.3
TWO_SIDED_LIMIT = 3.5
# The limits grow with the logarithm of the nights. A long series has power to spare.
LIMIT_GROWTH, GROWS_FROM = 0.4, 25


class Alarm(NamedTuple):
    seen: int  # how many values it took
    split: int  # the index of the first value after the change
    direction: int  # 1 if the series rose, -1 if it fell


def first_alarm(values: Array, worse: int) -> Alarm | None:
    """The first morning on which some split was beyond its limit, for better or worse.

    `worse` is -1 if lower is worse, 1 if higher is, and 0 if both are.
    """
    if len(values) < MIN_NIGHTS:
        return None
    scores = rank_scores(values)[MIN_NIGHTS - 1 :, MIN_BEFORE - 1 :]
    seen = np.arange(MIN_NIGHTS, len(values) + 1)[:, None]
    limits = np.where(scores * worse > 0, ONE_SIDED_LIMIT, TWO_SIDED_LIMIT)
    beyond = np.abs(scores) - limits - LIMIT_GROWTH * np.log(np.maximum(seen / GROWS_FROM, 1))
    crossed = np.flatnonzero(beyond.max(axis=1) > 0)
    if not crossed.size:
        return None
    morning = int(crossed[0])
    split = int(beyond[morning].argmax())
    return Alarm(morning + MIN_NIGHTS, split + MIN_BEFORE, int(np.sign(scores[morning, split])))


def rank_scores(values: Array) -> Array:
    """At [n - 1, k - 1]: how far values[k:n] lie above values[:k], as a normal deviate."""
    seen = np.arange(1.0, len(values) + 1)[:, None]
    before = seen.T
    # Pairs within one side cancel, which leaves the pairs that the split parts.
    excess = np.sign(values[:, None] - values).cumsum(axis=0).cumsum(axis=1)
    pairs = before * (seen - before)
    # With no correction for ties. With one, two dips in a flat series would look decisive.
    scale = np.where((pairs > 0) & (seen > 2), pairs * (seen**2 - 1) / 3, np.inf)
    # That is the squared correlation of rank with side. Its likelihood ratio has a tail nearer
    # to the normal than the usual approximation, which is far too cautious for few nights.
    explained = excess**2 / scale
    return np.asarray(np.sign(excess) * np.sqrt(-(seen - 2.5) * np.log1p(-explained)))
