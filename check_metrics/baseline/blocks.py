"""Reduces a baseline's curves to block means: enough to judge and to explain a run."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from check_metrics.baseline.file import SIGNIFICANT_DIGITS, Blocks, BlockSummary
from check_metrics.controls import is_control_metric
from check_metrics.history import History, Series
from check_metrics.names import is_checksum
from check_metrics.statistics.spread import Array

Steps = NDArray[np.int64]

MAX_BLOCKS, MIN_BLOCKS = 48, 12
# A file keeps about this many means of a metric: 48 blocks of 5 runs, or 16 blocks of 16.
MEANS_OF_A_METRIC = 256
MAX_RUNS, FEWEST_RUNS = 16, 5
# A file holds at most this many means, which is about 700 kB.
MAX_MEANS = 100_000
# A curve that all runs share is kept once, so it can be cut this much finer at no more cost.
_FINER_IF_SHARED = 5
_SCATTERED = 0.75  # of the steps at which any run logs a metric
# Ties between runs at fewer of the steps than this are accidents of rounding.
_TIES_BY_ACCIDENT = 0.02
# Beyond this, sums of squares overflow. A run out there is far from any baseline either way.
_LARGEST = 1e100


def summarise(
    runs: Sequence[History], metrics: Iterable[str], most: int = MAX_BLOCKS
) -> BlockSummary:
    """A metric that some run lacks is omitted. A lone number counts as logged at the last step."""
    ends = (next(reversed(s)) for s in runs[0].values() if isinstance(s, dict) and s)
    end = max(ends, default=0)
    found, omitted = {}, []
    for metric in metrics:
        logged = (run.get(metric, {}) for run in runs)
        curves = [as_arrays(one if isinstance(one, dict) else {end: one}) for one in logged]
        if blocks := _blocks_of(curves, most):
            found[metric] = blocks
        else:
            omitted.append(metric)
    return BlockSummary(found, omitted)


def known_blocks(runs: Sequence[History], stored: BlockSummary | None) -> BlockSummary:
    """Every metric of a baseline: those that its runs hold step by step, and the `stored` ones."""
    whole = summarise(runs, (metric for metric in metrics_in(runs) if not is_checksum(metric)))
    stored = stored or BlockSummary({})
    return BlockSummary({**stored.blocks, **whole.blocks}, [*stored.omitted, *whole.omitted])


def summary_to_store(runs: Sequence[History], whole: Collection[str]) -> BlockSummary:
    """Every metric but the `whole` ones. To fit, blocks widen, then runs go, and metrics last."""
    checksums = list(filter(is_checksum, metrics_in(runs)))
    metrics = [m for m in metrics_in(runs) if m not in whole and not is_checksum(m)]
    room = min(MAX_MEANS // max(len(metrics), 1), MEANS_OF_A_METRIC)
    sample = runs[: min(max(room // MIN_BLOCKS, FEWEST_RUNS), MAX_RUNS)]
    most = min(max(room // len(sample), MIN_BLOCKS), MAX_BLOCKS)
    fitting = MAX_MEANS // (most * max(len(sample), _FINER_IF_SHARED))
    summary = summarise(sample, metrics[:fitting], most)
    rounded = {metric: _rounded(blocks) for metric, blocks in summary.blocks.items()}
    return BlockSummary(rounded, [*summary.omitted, *metrics[fitting:], *checksums])


def metrics_in(runs: Sequence[History]) -> list[str]:
    """Those of the runs themselves, without their control runs'."""
    return sorted(m for m in set[str]().union(*runs) if not is_control_metric(m))


def as_arrays(series: Series) -> tuple[Steps, Array]:
    steps = np.fromiter(series, np.int64, len(series))
    values = np.fromiter(series.values(), np.float64, len(series))
    return steps, np.where(np.isfinite(values), np.clip(values, -_LARGEST, _LARGEST), np.nan)


def block_means(steps: Steps, values: Array, first: Steps, last: Steps) -> tuple[Array, Steps]:
    """The mean of the finite values in each block, NaN where there is none, and their count."""
    finite = ~np.isnan(values)
    steps, values = steps[finite], values[finite]
    starts, stops = np.searchsorted(steps, first), np.searchsorted(steps, last, side="right")
    # Differences of a running sum would lose a small block that follows a large one.
    sums = np.add.reduceat(np.append(values, 0.0), np.column_stack([starts, stops]).ravel())[::2]
    counts = stops - starts
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan), counts


def _blocks_of(curves: list[tuple[Steps, Array]], most: int) -> Blocks | None:
    if not all(len(steps) for steps, _ in curves):
        return None
    end = min(steps[-1] for steps, _ in curves)
    curves = [(steps[steps <= end], values[steps <= end]) for steps, values in curves]
    has_nan = any(np.isnan(values).any() for _, values in curves)
    curves = [(steps[~np.isnan(values)], values[~np.isnan(values)]) for steps, values in curves]
    steps, values = curves[0]
    patchy = not all(np.array_equal(steps, other) for other, _ in curves)
    if patchy:
        steps = np.unique(np.concatenate([own for own, _ in curves]))
        if (fewest := min(len(own) for own, _ in curves)) < _SCATTERED * len(steps):
            # Wider blocks, so that each run has a point in most of them.
            most = max(min(most, fewest // 4), 1)
    elif all(np.array_equal(values, other) for _, other in curves):
        curves, most = curves[:1], most * _FINER_IF_SHARED
    edges = _edges(len(steps), most)
    first, last = steps[edges[:-1]], steps[edges[1:] - 1]
    means, counts = map(np.array, zip(*(block_means(*c, first, last) for c in curves), strict=True))
    filled = (counts > 0).all(axis=0)
    if not filled.any():
        return None
    points = np.rint(counts.mean(axis=0)).astype(np.int64)
    return Blocks(
        first=tuple(first[filled].tolist()),
        last=tuple(last[filled].tolist()),
        points=tuple(points[filled].tolist()),
        means=means[:, filled].tolist(),
        grain=_grain(means[:, filled] if patchy else np.array([own for _, own in curves])),
        patchy=patchy,
        has_nan=has_nan,
    )


def _edges(points: int, most: int) -> Steps:
    """Single points at first, where most faults show, and then ever wider blocks."""
    if points <= most:
        return np.arange(points + 1)
    single = most // 4
    growth = np.maximum(np.arange(most + 1) - single, 0) / (most - single)
    return np.arange(most + 1) + np.rint((points - most) * growth**2).astype(np.int64)


def _grain(curves: Array) -> float:
    """The size of one event, for a count or a share whose runs often tie. Otherwise 0."""
    ordered = np.sort(curves, axis=0)
    middle = ordered[len(ordered) // 2]
    differ = ordered[0] != ordered[-1]
    tied = differ & ((ordered == middle).sum(axis=0) > 1)
    if tied.sum() <= _TIES_BY_ACCIDENT * differ.sum():
        tied = differ & (ordered == 0).any(axis=0)
    offsets = np.abs(ordered[:, tied] - middle[tied])
    return float(np.median(offsets[offsets > 0])) if tied.any() else 0.0


def _rounded(blocks: Blocks) -> Blocks:
    """To a tenth of the spread between runs or finer: more digits would say nothing."""
    columns = []
    for means in zip(*blocks.means, strict=True):
        size, spread = max(map(abs, means)), (max(means) - min(means)) / 4
        digits = SIGNIFICANT_DIGITS
        if spread:
            digits = min(math.floor(math.log10(size)) - math.floor(math.log10(spread)) + 2, digits)
        columns.append([float(f"{mean:.{digits}g}") for mean in means])
    by_run = [list(run) for run in zip(*columns, strict=True)]
    return replace(blocks, means=by_run, grain=float(f"{blocks.grain:.2g}"))
