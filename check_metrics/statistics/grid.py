"""Puts the curves of several runs into the same columns, whatever steps each one logged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from check_metrics.history import Series
from check_metrics.statistics.spread import Array

MAX_STRETCHES = 50
# A stretch is wide enough that the sparsest run has this many points in it, on average.
POINTS_IN_A_STRETCH = 3
# Beyond this, squares overflow. A run out there is far from any other either way.
LARGEST = 1e100


@dataclass(frozen=True)
class Grid:
    """`values` is runs by columns. A column is one step, or the mean over a stretch of steps."""

    first: list[int]
    last: list[int]
    values: Array


def on_one_grid(curves: Sequence[Series]) -> Grid | None:
    """None if the curves, which are finite and not empty, have no span of steps in common.

    Runs that log at the same steps are compared step by step. Episode returns come whenever an
    episode ends, so such runs are compared by their means over equal stretches of steps.
    """
    shared = sorted(set(curves[0]).intersection(*curves[1:]))
    sparsest = min(map(len, curves))
    if len(shared) >= max(sparsest - 1, 1):
        values = np.array([[curve[step] for step in shared] for curve in curves])
        return Grid(shared, shared, np.clip(values, -LARGEST, LARGEST))
    start, end = max(min(curve) for curve in curves), min(max(curve) for curve in curves)
    if start > end:
        return None
    count = min(max(sparsest // POINTS_IN_A_STRETCH, 1), MAX_STRETCHES, end - start + 1)
    edges = [start + (end + 1 - start) * index // count for index in range(count + 1)]
    values = np.array([_stretch_means(curve, edges) for curve in curves])
    return Grid(edges[:-1], [edge - 1 for edge in edges[1:]], values)


def _stretch_means(curve: Series, edges: list[int]) -> Array:
    """A stretch in which this run logged nothing is read off the line between its neighbours."""
    steps, bounds = np.array(list(curve), float), np.array(edges, float)
    values = np.clip(list(curve.values()), -LARGEST, LARGEST)
    parts = np.split(values, np.searchsorted(steps, bounds))[1:-1]
    between = np.interp((bounds[:-1] + bounds[1:]) / 2, steps, values)
    pairs = zip(parts, between, strict=True)
    return np.array([part.mean() if len(part) else guess for part, guess in pairs])
