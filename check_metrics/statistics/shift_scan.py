"""Says whether a series changed level, by ranks. Pure functions.

This is the change point model: after each new value, every split of the values so far gets a
Mann-Whitney test, and the largest decides (Ross 2015, "Parametric and nonparametric sequential
change detection in R: the cpm package", Journal of Statistical Software 66(3)). Ranks keep the
false-alarm rate whatever the tails are.
"""

import math
from typing import NamedTuple

import numpy as np

from check_metrics.statistics.spread import Array

MIN_NIGHTS = 15
MIN_BEFORE = 8
# About 3.5% of healthy series cross on any of 60 mornings. `is_clear` then has its say.
ONE_SIDED_LIMIT = 3.3
TWO_SIDED_LIMIT = 3.5
# The limits grow with the logarithm of the nights. A long series has power to spare.
LIMIT_GROWTH, GROWS_FROM = 0.4, 25
# Set on simulated recipes whose nights have a correlation of up to 0.5 with the last.
MEMORY_LIMIT = 3.7
_MEMORY_TAIL = 1.5  # That score's tail is this much wider than the normal's.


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


def is_clear(values: Array, direction: int, two_sided: bool, among: int) -> bool:
    """Whether a change is beyond chance in a recipe of `among` series whose nights may be alike.

    The series share one false-alarm rate, by Bonferroni's rule on the normal tail.
    """
    further = 2 * math.log(among * (1 + two_sided))
    by_ranks = (direction * rank_scores(values)[-1, MIN_BEFORE - 1 :]).max()
    if by_ranks <= math.sqrt(ONE_SIDED_LIMIT**2 + further):
        return False
    by_fit = (direction * scores_beyond_memory(values)).max()
    return bool(by_fit > math.sqrt(MEMORY_LIMIT**2 + _MEMORY_TAIL * further))


def scores_beyond_memory(values: Array) -> Array:
    """For a step and a slide from each night: what it explains that the night before does not.

    A busy week on a shared cluster makes nights alike, and ranks would take that for a change.
    This is the likelihood ratio of a regression on the last night, as a normal deviate.
    """
    nights = np.arange(1, len(values))[:, None]
    since = nights - np.arange(MIN_BEFORE, len(values)) + 1
    last_night = np.column_stack([np.ones(len(nights)), values[:-1] - values.mean()])
    columns = np.column_stack([values[1:], since > 0, np.maximum(since, 0)])
    left = columns - last_night @ np.linalg.lstsq(last_night, columns, rcond=None)[0]
    sizes = np.linalg.norm(left, axis=0)
    correlation = left[:, 0] @ left[:, 1:] / np.maximum(sizes[0] * sizes[1:], 1e-300)
    explained = np.minimum(correlation**2, 1 - 1e-12)
    return np.asarray(np.sign(correlation) * np.sqrt(-(len(values) - 4.5) * np.log1p(-explained)))
