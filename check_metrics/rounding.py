"""Where two runs at one seed differ, and whether rounding alone could have done it.

Rounding is measured, by runs of the base whose weights were moved by one unit in the last place.
What those cannot reach, such as the last printed digit, is covered by a floor.
"""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from check_metrics.history import Series
from check_metrics.names import is_learning_rate, is_norm, stage_of

# A difference may be this many times what a nudged run shows. A nudge is a single draw, and a
# reordered sum rounds more than once.
MARGIN = 16
SINGLE_FLOOR, DOUBLE_FLOOR = 1e-6, 1e-13  # as shares of a metric's scale
# However coarse the arithmetic, the margin never stretches a difference past this share.
_COARSEST = 0.05
# A difference jumps when it passes both this share, and this many times what it was before.
_JUMP_SHARE, _JUMP_FACTOR = 1e-4, 100
_MOST_PRINTED_DIGITS, _FEWEST_PRINTED_DIGITS = 9, 3


@dataclass(frozen=True)
class Measurements:
    """What one run shows of its training."""

    series: Mapping[str, Series]
    # For a metric that counts something else, such as optimizer steps: each point's training step.
    steps: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    hashes: frozenset[str] = frozenset()  # equal or not, and never near
    # Measured in full precision, from the gradients and updates themselves.
    probed: frozenset[str] = frozenset()
    # A projection may be near 0, so its scale is that of the norm named here.
    norms: Mapping[str, str] = field(default_factory=dict)

    def step_of(self, metric: str, point: int) -> int:
        return self.steps.get(metric, {}).get(point, point)

    def scales(self, metric: str) -> Series:
        """The size of the numbers that were rounded on the way to each point."""
        if metric in self.probed or is_learning_rate(metric) or is_norm(metric):
            return {at: abs(v) for at, v in self.series[self.norms.get(metric, metric)].items()}
        # A figure near 0, such as a mean advantage, is often what is left of terms near 1.
        scales, largest = {}, 1.0
        for at, value in self.series[metric].items():
            scales[at] = largest = max(largest, abs(value)) if math.isfinite(value) else largest
        return scales


@dataclass(frozen=True)
class Gap:
    """A point at which two runs differ."""

    metric: str
    point: int
    step: int
    base: float
    other: float
    share: float  # the difference over the metric's scale; 0 for a hash


def gaps_between(base: Measurements, other: Measurements) -> list[Gap]:
    """At the points that both runs have, the earliest first. NaN equals NaN."""
    gaps = []
    for metric, series in base.series.items():
        twin = other.series.get(metric, {})
        apart = [at for at, value in series.items() if not _is_same(value, twin.get(at, value))]
        scales = base.scales(metric) if apart else {}
        for at in apart:
            share = 0.0 if metric in base.hashes else _share(series[at], twin[at], scales.get(at))
            gaps.append(Gap(metric, at, base.step_of(metric, at), series[at], twin[at], share))
    return sorted(gaps, key=lambda gap: (gap.step, gap.point))


def first_jump(gaps: Sequence[Gap], run: Measurements) -> int | None:
    """The step at which small differences became large at once, as when a sampled token flips."""
    largest_before = largest = 0.0
    step = None
    for gap in gaps:
        if gap.step != step:
            step, largest_before = gap.step, largest
        if gap.share > _JUMP_SHARE and stage_of(gap.metric) in ("data", "rollout", "reward"):
            return step
        if gap.metric in run.probed and stage_of(gap.metric) == "gradient":
            if largest_before and gap.share > max(_JUMP_SHARE, _JUMP_FACTOR * largest_before):
                return step
            largest = max(largest, gap.share)
    return None


@dataclass(frozen=True)
class Envelope:
    """How far rounding alone moves a run of `base`.

    `nudged` holds the gaps of runs that differ from it by rounding. With `guessed`, no such run
    can be made, and the floor widens with each step instead.
    """

    base: Measurements
    nudged: Sequence[Sequence[Gap]] = ()
    guessed: bool = False

    def exceeded_by(self, base: Measurements, other: Measurements) -> list[Gap]:
        """The gaps between two runs that rounding does not explain, the earliest first."""
        gaps = gaps_between(base, other)
        units = {
            metric: _last_digits(base.series[metric], other.series[metric])
            for metric in {gap.metric for gap in gaps} - base.probed - base.hashes
        }
        return [
            gap
            for gap in gaps
            if gap.share > self.allowed(gap.metric, gap.step - gaps[0].step)
            and not abs(gap.base - gap.other) <= 1.5 * units.get(gap.metric, {}).get(gap.point, 0)
        ]

    def allowed(self, metric: str, age: int) -> float:
        """As a share of the metric's scale, `age` steps after two runs first differed at all.

        By age and not by step, since a run that was the same bit for bit has built up no error.
        """
        if self.guessed:
            return min(self.floor * 4 * 2.0 ** min(age, 64), math.sqrt(self.floor) / 10)
        seen = self._seen.get(metric, [])
        # A metric that is seldom logged is held to its first point.
        reach = max(age + 1, min((when for when, _ in seen), default=0))
        most = max((share for when, share in seen if when <= reach), default=0.0)
        return max(self.floor, min(MARGIN * most, max(_COARSEST, 2 * most)))

    @cached_property
    def floor(self) -> float:
        shares = [g.share for gaps in self.nudged for g in gaps if g.metric in self.base.probed]
        if first := next(filter(None, shares), None):
            is_double = first < 1e-12 and max(shares[:6]) < 1e-12
        else:
            logged = self.base.series.keys() - self.base.probed - self.base.hashes
            is_double = _is_double(self.base.series[metric] for metric in logged)
        return DOUBLE_FLOOR if is_double else SINGLE_FLOOR

    @cached_property
    def jump_ages(self) -> list[int]:
        """How many steps each nudged run lasted before it jumped, if it did."""
        jumps = ((first_jump(gaps, self.base), gaps) for gaps in self.nudged)
        return [jump - gaps[0].step for jump, gaps in jumps if jump is not None]

    @cached_property
    def _seen(self) -> dict[str, list[tuple[int, float]]]:
        """Each metric's differences by age. What follows a jump is no longer rounding."""
        seen: dict[str, list[tuple[int, float]]] = {}
        for gaps in self.nudged:
            jump = first_jump(gaps, self.base)
            for gap in gaps:
                if (jump is None or gap.step < jump) and math.isfinite(gap.share):
                    seen.setdefault(gap.metric, []).append((gap.step - gaps[0].step, gap.share))
        return seen


def _is_same(one: float, other: float) -> bool:
    return one == other or (math.isnan(one) and math.isnan(other))


def _share(base: float, other: float, scale: float | None) -> float:
    if not (math.isfinite(base) and math.isfinite(other)):
        return math.inf
    return abs(base - other) / (scale if scale and math.isfinite(scale) else abs(base - other))


def _digits(value: float) -> int:
    return len(Decimal(repr(value)).normalize().as_tuple().digits)


def _is_double(logged: Iterable[Series]) -> bool:
    """Whether there are long numbers, and no metric whose long ones all fit in a float32."""
    long = [
        [v for v in series.values() if abs(v) < 1e38 and _digits(v) > _MOST_PRINTED_DIGITS + 3]
        for series in logged
    ]
    singles = [
        all(struct.unpack("f", struct.pack("f", v))[0] == v for v in vs) for vs in long if vs
    ]
    return bool(singles) and not any(singles)


def is_printed(series: Series) -> bool:
    """Whether its numbers were cut short, so that equal ones may hide a difference."""
    fractions = [value for value in series.values() if math.isfinite(value) and value % 1]
    return bool(fractions) and max(map(_digits, fractions)) < 7


def _last_digits(*sides: Series) -> Series:
    """One unit of the last printed digit at each point, for a metric that was cut short to print.

    Counts and settings, such as 16 or 0.001, are short because they are exact, and get none.
    """
    units: Series = {}
    for series in sides:
        numbers = {at: Decimal(repr(v)).normalize() for at, v in series.items() if math.isfinite(v)}
        digits = max((len(number.as_tuple().digits) for number in numbers.values()), default=0)
        places = min((int(number.as_tuple().exponent) for number in numbers.values()), default=0)
        is_printed = _FEWEST_PRINTED_DIGITS <= digits <= _MOST_PRINTED_DIGITS and places < 0
        if is_printed and len(set(numbers.values())) >= min(3, len(numbers) + 1):
            for at, number in numbers.items():
                # The format may fix the decimal places, or the significant digits.
                exponent = max(places, number.adjusted() - digits + 1) if number else places
                units[at] = max(units.get(at, 0), 10.0**exponent)
    return units
