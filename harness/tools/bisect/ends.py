"""Decides whether the bad end is worse than the good end, and by which score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from check_metrics.statistics.posterior import separation
from check_metrics.statistics.ranks import rank_ratios
from check_metrics.statistics.spread import Array

FALSE_ALARM = 0.01  # over all scores and all looks
# Ranks cannot reach FALSE_ALARM with fewer runs at each end.
MIN_RUNS_EACH, MAX_RUNS_EACH = 5, 20
# The odds at which one score is held to have moved, or not to have.
CLEAR = 20.0
_MOST_GAIN_OF_A_PAIR = 4


@dataclass(frozen=True)
class EndScores:
    """One score's values at the ends. Higher is better, and a run with NaN has minus infinity."""

    good: Array
    bad: Array
    is_red: bool = False  # a shift in it would explain why the recipe fails at the bad end

    @property
    def varies(self) -> bool:
        both = np.concatenate([self.good, self.bad])
        return bool(len(self.good) and len(self.bad) and (both != both[0]).any())


@dataclass(frozen=True)
class EndsFinding:
    finding: Literal["worse", "better", "same", "unclear", "open"]
    moved: tuple[int, ...] = ()  # the scores that show it, the one to follow first
    pairs_wanted: int = 0  # while it is open: more than these might be wasted


def compare_ends(scores: Sequence[EndScores], runs_each: int) -> EndsFinding:
    """May be asked after every pair of runs. See `ranks` for why that is safe."""
    if runs_each < MIN_RUNS_EACH:
        return EndsFinding("open", pairs_wanted=MIN_RUNS_EACH - runs_each)
    live = {index: score for index, score in enumerate(scores) if score.varies}
    if not live:
        return EndsFinding("same")
    is_last_look = runs_each >= MAX_RUNS_EACH
    ratios = {index: rank_ratios(score.good, score.bad) for index, score in live.items()}
    worse = {index: float(ratio.mean()) for index, ratio in ratios.items()}
    # These may yet be worse by the least of the alternatives.
    unsettled = {index for index, ratio in ratios.items() if ratio[0] > 1 / CLEAR}
    if _pooled(worse) >= 1 / FALSE_ALARM:
        moved = _clearest_first(worse, scores)
        # A harmless change can show sooner than the one that turned the recipe red.
        awaits_red = not scores[moved[0]].is_red and any(scores[i].is_red for i in unsettled)
        if is_last_look or not awaits_red:
            return EndsFinding("worse", moved)
    elif is_last_look or not unsettled:
        better = {i: float(rank_ratios(score.bad, score.good).mean()) for i, score in live.items()}
        if _pooled(better) >= 1 / FALSE_ALARM:
            mirrored = [EndScores(score.bad, score.good) for score in scores]
            return EndsFinding("better", _clearest_first(better, mirrored))
        if is_last_look:
            return EndsFinding("unclear" if _pooled(worse) > 1 else "same")
        if _pooled(better) <= 1:
            return EndsFinding("same")
    lacking = 1 / FALSE_ALARM / max(_pooled(worse), 1)
    pairs = max(math.floor(math.log(lacking, _MOST_GAIN_OF_A_PAIR)), 1)
    return EndsFinding("open", pairs_wanted=min(pairs, MAX_RUNS_EACH - runs_each))


def _pooled(evidence: dict[int, float]) -> float:
    """An average pays for the choice among scores, however they depend on each other."""
    return sum(evidence.values()) / len(evidence)


def _clearest_first(evidence: dict[int, float], scores: Sequence[EndScores]) -> tuple[int, ...]:
    def merit(index: int) -> tuple[bool, float, float]:
        score = scores[index]
        return score.is_red, evidence[index], separation(score.good, score.bad)

    clear = (index for index, odds in evidence.items() if odds >= CLEAR)
    return tuple(sorted(clear, key=merit, reverse=True))
