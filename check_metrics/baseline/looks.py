"""Reduces curves to a few numbers a run. The run is the unit: steps within one are correlated.

Curves are arrays of runs by steps.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from check_metrics.statistics.spread import Array


@dataclass(frozen=True)
class Look:
    """The mean of columns `start` up to `stop`, with its share of the check's false alarms."""

    start: int
    stop: int
    share: float
    # Healthy runs have spikes early on, so there one run alone decides nothing.
    is_early: bool = False

    def of(self, curves: Array) -> Array:
        return np.asarray(curves[:, self.start : self.stop].mean(axis=1))


def whole_curve(points: int) -> list[Look]:
    """Where it ended, how it did on the way, and how fast it set off."""
    late = Look(int(points * 0.9), points, 0.35)
    body = Look(int(points * 0.25), points, 0.45)
    early = Look(0, math.ceil(points * 0.4), 0.2, is_early=True)
    return [late, body, early] if points > 1 else one_window(points)


def over_blocks(points: Array) -> list[Look]:
    """The same looks, moved to the nearest edges of blocks that hold this many points each."""
    count, edges = len(points), np.cumsum([0, *points])
    moved = []
    for look in whole_curve(int(edges[-1]) if count > 1 else 1):
        start = min(int(np.abs(edges - look.start).argmin()), count - 1)
        stop = max(int(np.abs(edges - look.stop).argmin()), start + 1)
        moved.append(replace(look, start=start, stop=stop))
    return moved


def one_window(points: int) -> list[Look]:
    return [Look(0, points, 1.0)]


def each_step(points: int) -> list[Look]:
    return [Look(column, column + 1, 1 / points) for column in range(points)]


def best_tenth(curve: Array, direction: float) -> float:
    """The level that a run reached at its best, where higher is better if `direction` is 1."""
    tenths = np.array_split(curve, min(10, len(curve)))
    return direction * max(direction * float(tenth.mean()) for tenth in tenths)
