"""Reads a posterior over the first bad commit: where to run next, and what can be said so far.

Probing at the median is Horstein's rule (1963, "Sequential transmission using noiseless
feedback"). Several probes at once go to evenly spaced quantiles. Entry i of a posterior is
position i + 1, and position 0 is the good end.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from check_metrics.baseline.looks import Array
from check_metrics.statistics.posterior import Positions

# What a run of a typical search gains, on the way to a leader and then in confirming it.
_BITS_A_RUN, _CONFIRMING_BITS_A_RUN = 1.0, 3.0
_GAP_IN_A_STRETCH = 0.1


@dataclass(frozen=True)
class Span:
    """The first bad commit lies from position `first` to `last`, with this probability."""

    first: int
    last: int
    probability: float


def next_probes(
    posterior: Array, room: int, confidence: float, skipped: Collection[int], ran: Collection[int]
) -> list[int]:
    """Up to `room` positions, but no more than the search is likely to need in any case."""
    is_bad = np.cumsum(posterior)[:-1]
    will_run = _chance_of_running(len(is_bad), skipped, ran)
    count = min(room, _runs_left(posterior, confidence, skipped))
    probes = []
    for quantile in np.arange(1, count + 1) / (count + 1):
        nearness = np.minimum(is_bad / quantile, (1 - is_bad) / (1 - quantile))
        probes.append(int(np.argmax(np.where(will_run > 0, nearness * will_run, -1))) + 1)
    return probes


def likeliest_cell(posterior: Array, skipped: Collection[int]) -> Span:
    """No run can tell a skipped commit from the next, so they form one cell."""
    lasts, chances = _cells(posterior, skipped)
    best = int(np.argmax(chances))
    return Span(int(lasts[best - 1]) + 1 if best else 1, int(lasts[best]), float(chances[best]))


def shortest_span(posterior: Array, confidence: float) -> Span:
    """The fewest consecutive commits that hold the first bad one with this confidence."""
    below = np.concatenate([[0], np.cumsum(posterior)])
    lasts = np.searchsorted(below, below + min(confidence, below[-1]))
    starts = np.flatnonzero(lasts < len(below))
    chances = below[lasts[starts]] - below[starts]
    best = np.lexsort((-chances, lasts[starts] - starts))[0]
    return Span(int(starts[best]) + 1, int(lasts[starts[best]]), min(float(chances[best]), 1.0))


def _cells(posterior: Array, skipped: Collection[int]) -> tuple[Positions, Array]:
    """The last position of each cell, and its probability."""
    lasts = np.delete(np.arange(1, len(posterior) + 1), [position - 1 for position in skipped])
    return lasts, np.diff(np.cumsum(posterior)[lasts - 1], prepend=0).clip(0, 1)


def _runs_left(posterior: Array, confidence: float, skipped: Collection[int]) -> int:
    chances = _cells(posterior, skipped)[1]
    entropy = -float(chances @ np.log2(chances.clip(1e-300)))
    doubt = math.log2(max((1 - chances.max()) / (1 - confidence), 1))
    return max(round(entropy / _BITS_A_RUN + doubt / _CONFIRMING_BITS_A_RUN), 1)


def _chance_of_running(count: int, skipped: Collection[int], ran: Collection[int]) -> Array:
    """Broken commits come in stretches, so probes keep away from those found, and between them."""
    chance = np.ones(count + 2)
    tried = sorted({0, count + 1, *skipped, *ran})
    for left, right in pairwise(tried):
        inner = np.arange(left + 1, right)
        for broken in {left, right}.intersection(skipped):
            chance[inner] *= np.abs(inner - broken) / (right - left)
        if left in skipped and right in skipped:
            chance[inner] *= _GAP_IN_A_STRETCH
    chance[list(skipped)] = 0
    return chance[1:-1]
