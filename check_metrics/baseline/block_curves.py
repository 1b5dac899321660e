"""Cuts the judged runs into the baseline's blocks, or says what they lack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from check_metrics.baseline.alignment import CannotCompare
from check_metrics.baseline.blocks import as_arrays, block_means
from check_metrics.baseline.file import Blocks
from check_metrics.history import History, Series, json_number
from check_metrics.schedule import Schedule
from check_metrics.statistics import spread
from check_metrics.statistics.spread import Array
from check_metrics.verdict import Reading, attempt_label

# A run must have this share of a metric's points: of one on a fixed schedule, and of any other.
COVERAGE, PATCHY_COVERAGE = 0.9, 0.75
# With fewer points than this, a metric that is logged now and then may be absent by chance.
FEW_POINTS = 10


Break = Literal["not finite", "stopped", "absent"]


class BrokenCurve(CannotCompare):
    """From `step` on, an attempt's metric is NaN or infinite, which fails, or is not logged."""

    def __init__(
        self, kind: Break, attempt: int, step: int, reason: str, readings: Sequence[Reading] = ()
    ) -> None:
        is_nan = kind == "not finite"
        super().__init__(
            "fail" if is_nan else "incomplete", attempt_label(attempt) + reason, readings
        )
        self.kind, self.attempt, self.step = kind, attempt, step


@dataclass(frozen=True)
class BlockCurves:
    """One metric's block means, in the blocks that every attempt has filled."""

    blocks: Blocks
    first: list[int]
    last: list[int]
    points: Array
    baseline: Array
    judged: Array
    gap: float  # the smallest between two of the attempts' own values


def curves_of(
    metric: str, blocks: Blocks, attempts: Sequence[History], runs: int, schedule: Schedule
) -> BlockCurves | None:
    """None for a metric that healthy runs log too seldom to be owed."""
    first, last, points = map(np.array, (blocks.first, blocks.last, blocks.points))
    final = schedule.final_step(metric)
    # A run that was made shorter is held to the baseline as far as it goes.
    due = last <= (math.inf if final is None or blocks.patchy or len(last) == 1 else final)
    logged = [_series(metric, run, blocks, final) for run in attempts]
    for index, series in enumerate(logged if not blocks.has_nan else ()):
        if broken := [step for step, value in series.items() if not math.isfinite(value)]:
            reason = f"{metric!r} is {json_number(series[broken[0]])} at step {broken[0]}."
            where = Reading(metric, broken[0], broken[-1], len(broken))
            raise BrokenCurve("not finite", index, broken[0], reason, [where])
    filled, means = due.copy(), []
    arrays = list(map(as_arrays, logged))
    for index, (steps, values) in enumerate(arrays):
        own, counts = block_means(steps, values, first, last)
        # Part of a block is not comparable with the whole of it where the curve has a trend.
        has = counts > 0 if blocks.patchy else counts == points
        needed = (PATCHY_COVERAGE if blocks.patchy else COVERAGE) * points[due].sum()
        lacks = points[due & has].sum() < needed or not (blocks.patchy or has[due][-1:].all())
        if not due.any() or (lacks and blocks.patchy and points.sum() < FEW_POINTS):
            return None
        if not len(steps):
            reason = f"The baseline has {metric!r}, but the run did not log it."
            raise BrokenCurve("absent", index, blocks.first[0], reason)
        if lacks:
            gap, block_end = int(first[due & ~has][0]), last[due & ~has][0]
            gap = int(steps[-1]) + 1 if gap <= steps[-1] < block_end else gap
            reason = f"From step {gap}, the run does not log {metric!r} as the baseline does."
            raise BrokenCurve("stopped", index, gap, reason)
        if (steps > last[-1]).mean() > 1 - (PATCHY_COVERAGE if blocks.patchy else COVERAGE):
            reason = f"The run logs {metric!r} to step {steps[-1]}, and the baseline to {last[-1]}."
            raise CannotCompare("incomplete", attempt_label(index) + reason)
        filled &= has
        means.append(own)
    rows = np.array(blocks.means * (runs if len(blocks.means) == 1 else 1))
    values = np.concatenate([values[~np.isnan(values)] for _, values in arrays])
    layout = (first[filled].tolist(), last[filled].tolist(), points[filled].astype(float))
    return BlockCurves(
        blocks, *layout, rows[:, filled], np.array(means)[:, filled], spread.smallest_gap(values)
    )


def _series(metric: str, run: History, blocks: Blocks, final: int | None) -> Series:
    logged = run.get(metric, {})
    if not isinstance(logged, dict):
        return {blocks.last[-1]: logged}
    end = math.inf if final is None else max(final, blocks.last[-1])
    return {step: value for step, value in logged.items() if step <= end}
