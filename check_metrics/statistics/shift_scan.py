"""Says whether a series changed level. Pure functions.

This is the change point model: after each new value, every split of the values so far gets a
Mann-Whitney test, and the largest decides (Ross 2015, "Parametric and nonparametric sequential
change detection in R: the cpm package", Journal of Statistical Software 66(3)). Ranks keep the
false-alarm rate whatever the tails are.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from check_metrics.statistics.shift_fit import tamed
from check_metrics.statistics.spread import Array

MIN_NIGHTS = 15
MIN_BEFORE = 8
# About 3.5% of healthy series cross on any of 60 mornings. `was_clear` then has its say.
ONE_SIDED_LIMIT = 3.3
TWO_SIDED_LIMIT = 3.5
# The limits grow with the logarithm of the nights. A long series has power to spare.
LIMIT_GROWTH, GROWS_FROM = 0.4, 25
# Correlations with the night before, and their odds in a series that is steady or has risen.
_MEMORIES = np.array([0, 0.25, 0.5, 0.7, 0.85])
_ODDS_IF_STEADY = np.array([4, 4, 4, 2, 1]) / 15
_ODDS_IF_RISEN = np.array([16, 8, 4, 2, 1]) / 31
# The logarithm of a Bayes factor. It was set on simulated recipes with correlations up to 0.8.
EVIDENCE_LIMIT = 2.2
# Nights that start at an earlier cut start at a chosen low, from which a rise is likely anyway.
AFTER_CUT_PENALTY = 3.0
# The size to expect, in deviations, of a step, a slide, and a slide through all the nights. The
# last stands for every slide that began before the first night. The three are equally likely.
_USUAL_SIZES = (3.0, 12.0, 12.0)
_SLIDE_NIGHTS = (8, 16, 32, 64)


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


def was_clear(risen: Array, first_morning: int, tests: int, after_cut: bool) -> bool:
    """Whether a rise was beyond chance on some morning, though nights may be alike.

    A morning is a count of values. The `tests` of a recipe share one false-alarm rate, by
    Bonferroni's rule.
    """
    if len(risen) < (first_morning := max(first_morning, MIN_NIGHTS)):
        return False
    by_ranks = rank_scores(risen)[first_morning - 1 :, MIN_BEFORE - 1 :].max(axis=1)
    beyond = np.flatnonzero(by_ranks > math.sqrt(ONE_SIDED_LIMIT**2 + 2 * math.log(tests)))
    limit = EVIDENCE_LIMIT + math.log(tests) + AFTER_CUT_PENALTY * after_cut
    return any(evidence_of_rise(tamed(risen[:seen])) > limit for seen in beyond + first_morning)


def evidence_of_rise(values: Array) -> float:
    """How much likelier the values are after a step or slide up than at one level, as a logarithm.

    A busy week on a shared cluster makes nights alike, and ranks would take that for a change. So
    both accounts allow for a correlation with the night before. It is averaged over and not
    fitted, because a fitted one comes out near 1 in a slide, and explains the slide away.
    """
    if not (size := np.ptp(values)):
        return -math.inf
    count = len(values)
    shapes = _shapes(count)
    rest = _without_level(_without_memory((values - values.mean()) / size)[:, None], shapes.level)
    total = (rest**2).sum(axis=2)
    # The marginal likelihoods of a normal linear model, with a row for each memory.
    steady = shapes.log_scale - (count - 1) / 2 * np.log(total)
    along = (shapes.rows @ rest.transpose(0, 2, 1))[..., 0].clip(0)
    explained = along**2 / shapes.precision / total
    risen = steady + shapes.log_odds - (count - 1) / 2 * np.log1p(-explained)
    steady += np.log(_ODDS_IF_STEADY)[:, None]
    return float(np.logaddexp.reduce(risen, axis=None) - np.logaddexp.reduce(steady, axis=None))


class _Shapes(NamedTuple):
    """What depends only on the number of nights. Each array has a row for each memory."""

    level: Array  # a constant series, of length 1
    log_scale: Array
    rows: Array  # every step and slide
    precision: Array  # of each one's size
    log_odds: Array  # before the data, less the cost of fitting its size


@cache
def _shapes(count: int) -> _Shapes:
    nights = np.arange(count)
    steps = 1.0 * (nights >= np.arange(MIN_BEFORE, count - 2)[:, None])
    since = nights - np.arange(1, count - 4, 2)[:, None] + 1
    slides = np.vstack([np.clip(since / length, 0, 1) for length in _SLIDE_NIGHTS])
    counts = np.array([len(steps), len(slides), 1])
    odds = np.repeat(1 / (len(counts) * counts), counts)
    usual = np.repeat(_USUAL_SIZES, counts)

    level = _without_memory(np.ones((1, count)))
    length = np.linalg.norm(level, axis=2)
    level /= length[..., None]
    rises = np.vstack([steps, slides / slides[:, -1:], nights / nights[-1]])
    rows = _without_level(_without_memory(rises), level)
    precision = (rows**2).sum(axis=2) + 1 / usual**2
    odds = np.outer(_ODDS_IF_RISEN, odds) / (usual * np.sqrt(precision))
    log_scale = np.log(np.sqrt(1 - _MEMORIES**2)[:, None] / length)
    return _Shapes(level, log_scale, rows, precision, np.log(odds))


def _without_memory(series: Array) -> Array:
    """For each memory, what is new in each night (the transform of Prais and Winsten)."""
    memory = _MEMORIES.reshape(-1, *[1] * series.ndim)
    first = np.sqrt(1 - memory**2) * series[..., :1]
    return np.concatenate([first, series[..., 1:] - memory * series[..., :-1]], axis=-1)


def _without_level(rows: Array, level: Array) -> Array:
    return np.asarray(rows - (rows * level).sum(axis=2, keepdims=True) * level)
