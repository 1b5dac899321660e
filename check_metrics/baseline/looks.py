"""Reduces curves to a few numbers a run. The run is the unit: steps within one are correlated.

Curves are arrays of runs by steps.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Below this relative difference, two values are the same number summed in another order.
RELATIVE_FLOOR = 1e-5
# A gap wider than this share of a metric's size is a difference, not its resolution.
MAX_RESOLUTION = 0.05
# Step noise is itself estimated, so only this share of it is held to be certain.
NOISE_FLOOR_SHARE = 0.5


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


def one_window(points: int) -> list[Look]:
    return [Look(0, points, 1.0)]


def each_step(points: int) -> list[Look]:
    return [Look(column, column + 1, 1 / points) for column in range(points)]


def resolution(baseline: Array, judged: Array, log: bool) -> float:
    """The smallest step that the metric moves by: 1/32 for a reward over 32 samples."""
    gaps = np.diff(np.unique(np.concatenate([baseline, judged])))
    size = 1.0 if log else float(np.abs(baseline).max()) or 1.0
    return min(float(gaps.min()), MAX_RESOLUTION * size) if gaps.size else 0.0


def least_spread(baseline: Array, look: Look, quantum: float, log: bool) -> float:
    """The spread between runs that must be there, however close a few of them happened to fall."""
    width = look.stop - look.start
    window = baseline[:, look.start : look.stop]
    size = 1.0 if log else float(np.abs(window).mean())
    # Rounding to a grid adds a variance of quantum**2 / 12 to each point (Sheppard's correction).
    floors = [RELATIVE_FLOOR * size, quantum / math.sqrt(12 * width), math.ulp(1.0) ** 4]
    if width > 1:
        # Successive differences estimate step noise under any trend (von Neumann's estimator).
        jumps = np.diff(window, axis=1)
        step_variance = float(jumps.var(axis=0, ddof=1).mean()) / 2
        floors.append(math.sqrt(NOISE_FLOOR_SHARE * step_variance / width))
    return max(floors)


def best_tenth(curve: Array, direction: float) -> float:
    """The level that a run reached at its best, where higher is better if `direction` is 1."""
    tenths = np.array_split(curve, min(10, len(curve)))
    return direction * max(direction * float(tenth.mean()) for tenth in tenths)
