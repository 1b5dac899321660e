"""Evidence that one sample lies below another, which may be read after every run.

It is the likelihood ratio of the runs' ranks under a Lehmann alternative (Savage and Sethuraman
1966, "Stopping time of a rank-order sequential probability ratio test"). Where both samples have
one distribution, whatever it is, the ratio is a martingale that starts at 1. So is an average of
such ratios. By Ville's inequality it ever reaches 1 / alpha with a chance of at most alpha.

Ranks need no scale, so they serve a reward, an invariant that jumps a thousandfold, and infinity.
"""

import math

import numpy as np

from check_metrics.statistics.spread import Array

# An alternative is the odds that a run of the one sample beats a run of the other. For normal
# scores, these are shifts of about 1.5, 2.5, 3.5 and 5 deviations.
ODDS = (6.0, 25.0, 150.0, 5000.0)


def rank_ratios(upper: Array, lower: Array) -> Array:
    """For each of ODDS, how much better it explains the ranks than no difference does."""
    levels, places = np.unique(np.concatenate([upper, lower]), return_inverse=True)
    uppers, lowers = (
        np.bincount(part, minlength=len(levels)).tolist() for part in np.split(places, [len(upper)])
    )
    # A Lehmann alternative forgives an outlier at one end only, so it is taken from both ends.
    chances = [
        _chance_of_order(uppers[::-1], lowers[::-1], odds) + _chance_of_order(lowers, uppers, odds)
        for odds in ODDS
    ]
    return np.asarray(np.array(chances) / 2 * math.comb(len(places), len(upper)))


def _chance_of_order(favoured: list[int], others: list[int], odds: float) -> float:
    """The chance of drawing the runs in this order, when a favoured one weighs `odds` times more.

    The lists count each sample's runs at each level. Ties are averaged over their orders.
    """
    chance, favoured_left, others_left = 1.0, sum(favoured), sum(others)
    for tied_favoured, tied_others in zip(favoured, others, strict=True):
        # reach[j] is the chance of having drawn i favoured runs of this level, and j others.
        reach = [chance] + [0.0] * tied_others
        for i in range(tied_favoured + 1):
            for j in range(tied_others + 1):
                weight, rest = odds * (favoured_left - i), others_left - j
                if i:
                    reach[j] *= (weight + odds) / (weight + odds + rest)
                if j:
                    reach[j] += reach[j - 1] * (rest + 1) / (weight + rest + 1)
        chance = reach[-1] / math.comb(tied_favoured + tied_others, tied_others)
        favoured_left, others_left = favoured_left - tied_favoured, others_left - tied_others
    return chance
