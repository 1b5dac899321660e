"""What it takes to draw a run, in a few kilobytes of its record.

It is made when the run is judged. So it shows the baseline and the thresholds of that night, and a
report need not unpack whole histories, which hold hundreds of metrics.
"""

import base64
import math
import struct
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Self

from pydantic import BaseModel, FiniteFloat

from check_metrics.history import History, Series

MAX_POINTS = 200
_FLOAT32_MAX = 3.4e38

# Little-endian float32s in base64: short, NaN-safe, and handed to the page as they are.
Packed = str


def pack(numbers: Iterable[float]) -> str:
    fitted = [min(max(n, -_FLOAT32_MAX), _FLOAT32_MAX) if math.isfinite(n) else n for n in numbers]
    return base64.b64encode(struct.pack(f"<{len(fitted)}f", *fitted)).decode()


def unpack(packed: str) -> list[float]:
    return [number for (number,) in struct.iter_unpack("<f", base64.b64decode(packed))]


def pack_steps(steps: Sequence[int]) -> str:
    """Evenly spaced steps are kept as their two ends."""
    even = len({later - earlier for earlier, later in pairwise(steps)}) == 1
    return pack([steps[0], steps[-1]] if even else steps)


def unpack_steps(packed: str, count: int) -> list[float]:
    steps = unpack(packed)
    if len(steps) == count:
        return steps
    return [steps[0] + (steps[-1] - steps[0]) * index / (count - 1) for index in range(count)]


class Curve(BaseModel):
    steps: Packed
    values: Packed

    @classmethod
    def of(cls, series: Series, close_up: range = range(0)) -> Self:
        """A long series is thinned so that no spike, dip or stretch of NaN is lost.

        The steps in `close_up` are drawn by themselves, so the first of them are all kept.
        """
        steps = list(series)
        if len(steps) > MAX_POINTS:
            kept = {steps[0], steps[-1], *[step for step in steps if step in close_up][:MAX_POINTS]}
            for bucket in _buckets(steps):
                finite = [step for step in bucket if math.isfinite(series[step])] or bucket[:1]
                kept |= {min(finite, key=series.__getitem__), max(finite, key=series.__getitem__)}
                kept.update([step for step in bucket if not math.isfinite(series[step])][:1])
            steps = sorted(kept)
        return cls(steps=pack_steps(steps), values=pack(series[step] for step in steps))

    def points(self) -> list[tuple[float, float]]:
        values = unpack(self.values)
        return list(zip(unpack_steps(self.steps, len(values)), values, strict=True))


class Band(BaseModel, frozen=True):
    """The lowest and the highest that any baseline run had, step by step."""

    runs: int
    steps: Packed
    low: Packed
    high: Packed

    @classmethod
    def of(cls, runs: Sequence[Series]) -> Self | None:
        seen: dict[int, list[float]] = {}
        for series in runs:
            for step, value in series.items():
                if math.isfinite(value):
                    seen.setdefault(step, []).append(value)
        steps = sorted(seen)
        if not steps:
            return None
        buckets = _buckets(steps) if len(steps) > MAX_POINTS else [[step] for step in steps]
        spans = {}
        for bucket in buckets:
            values = [value for step in bucket for value in seen[step]]
            spans[bucket[0]] = spans[bucket[-1]] = (min(values), max(values))
        low, high = zip(*spans.values(), strict=True)
        return cls(runs=len(runs), steps=pack_steps(list(spans)), low=pack(low), high=pack(high))

    def points(self) -> list[tuple[float, float, float]]:
        low, high = unpack(self.low), unpack(self.high)
        return list(zip(unpack_steps(self.steps, len(low)), low, high, strict=True))


class Mark(BaseModel):
    """A window that a check read, the level it found there, and the levels it was held to."""

    metric: str
    first: int
    last: int
    level: FiniteFloat | None = None
    thresholds: list[FiniteFloat] = []


class Sketch(BaseModel):
    curves: dict[str, Curve] = {}  # by metric
    bands: dict[str, Band] = {}
    final_steps: dict[str, int] = {}  # where each curve was meant to end
    marks: dict[str, list[Mark]] = {}  # by the check's text
    step_times: dict[str, FiniteFloat] | None = None  # in seconds, by metric


def curves_of(history: History, checked: Iterable[str]) -> dict[str, Curve]:
    """The checked metrics, and raw and filtered reward whether they are checked or not."""
    wanted = dict.fromkeys([*checked, *(name for pair in reward_pairs(history) for name in pair)])
    return {
        metric: Curve.of(series)
        for metric in wanted
        if isinstance(series := history.get(metric), dict) and series
    }


def reward_pairs(metrics: Iterable[str]) -> list[tuple[str, str]]:
    """Each raw reward with its filtered one: `x_reward_filtered` or `x/filtered_reward`."""
    names = dict.fromkeys(name for name in metrics if "reward" in name)
    pairs = ((name.replace("_filtered", "").replace("filtered_", ""), name) for name in names)
    return [(raw, filtered) for raw, filtered in pairs if raw != filtered and raw in names]


def _buckets(steps: list[int]) -> list[list[int]]:
    size = math.ceil(len(steps) / (MAX_POINTS // 2))
    return [steps[start : start + size] for start in range(0, len(steps), size)]
