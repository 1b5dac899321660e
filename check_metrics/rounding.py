"""Where two runs at one seed differ, and whether rounding alone could have done it.

Rounding is measured, by runs of the base with errors of its size added to their arithmetic.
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
_JUMP_SHARE = 1e-4  # A figure of the samples that moves further than this shows other samples.
_MOST_PRINTED_DIGITS, _FEWEST_PRINTED_DIGITS = 9, 3


@dataclass(frozen=True)
class Measurements:
    """What one run shows of its training."""

    series: Mapping[str, Series]
    # For a metric that counts something else, such as optimizer steps: each point's training step.
    steps: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    hashes: frozenset[str] = frozenset()  # equal or not, and never near
    probed: frozenset[str] = frozenset()  # by the probe, and not logged by the trainer

    def step_of(self, metric: str, point: int) -> int:
        return self.steps.get(metric, {}).get(point, point)

    def scales(self, metric: str) -> Series:
        """The size of the numbers that were rounded on the way to each point."""
        if is_learning_rate(metric) or is_norm(metric):
            return {at: abs(value) for at, value in self.series[metric].items()}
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


def first_jump(gaps: Sequence[Gap], unit: float = 0.0) -> int | None:
    """The first step whose samples differ, as when a token flips. `unit` is the precision.

    A log-probability or an entropy of the samples moves with rounding, so it shows nothing.
    """
    for gap in gaps:
        is_of_samples = stage_of(gap.metric) in ("data", "rollout", "reward")
        is_computed = stage_of(gap.metric.rpartition("/")[2]) == "loss"
        if is_of_samples and not is_computed and gap.share > max(_JUMP_SHARE, unit):
            return gap.step
    return None


@dataclass(frozen=True)
class Envelope:
    """How far rounding alone moves a run of `base`.

    `nudged` holds the gaps of runs that differ from it by rounding. Each ends where that run parts
    from the base. With `guessed`, no such run can be made, and the floor widens with each step
    instead. `unit` is one in the last place of the coarsest arithmetic, if the probe saw it.
    """

    base: Measurements
    nudged: Sequence[Sequence[Gap]] = ()
    guessed: bool = False
    unit: float | None = None
    forward_differs: bool = True  # between the sides, from the start

    def exceeded_by(self, base: Measurements, other: Measurements) -> list[Gap]:
        """The gaps between two runs that rounding does not explain, the earliest first."""
        gaps = gaps_between(base, other)
        units = {
            metric: _last_digits(base.series[metric], other.series[metric])
            for metric in {gap.metric for gap in gaps} - base.probed - base.hashes
        }
        # A figure may itself be computed in 16 bits, or by a forward pass that no nudge reaches.
        is_coarse = self.is_coarse and any(gap.metric in base.probed for gap in gaps)
        return [
            gap
            for gap in gaps
            if not (is_coarse and self._is_last_place(gap))
            and gap.share > self.allowed(gap.metric, gap.step - gaps[0].step)
            and not abs(gap.base - gap.other) <= 1.5 * units.get(gap.metric, {}).get(gap.point, 0)
        ]

    @property
    def is_coarse(self) -> bool:
        return bool(self.nudged) and (self.unit or 0) > _JUMP_SHARE

    def _is_last_place(self, gap: Gap) -> bool:
        unit = self.unit or 0
        if is_learning_rate(gap.metric) or not any(
            v % 1 for v in self.base.series[gap.metric].values()
        ):
            return False
        if self.forward_differs:
            return gap.share <= unit
        is_of_model = stage_of(gap.metric) not in ("data", "rollout", "reward", "advantage")
        return is_of_model and abs(gap.base - gap.other) <= unit * abs(gap.base)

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
        if self.unit:
            is_double = self.unit < 1e-12
        else:
            logged = self.base.series.keys() - self.base.probed - self.base.hashes
            is_double = _is_double(self.base.series[metric] for metric in logged)
        return DOUBLE_FLOOR if is_double else SINGLE_FLOOR

    @cached_property
    def _seen(self) -> dict[str, list[tuple[int, float]]]:
        """Each metric's differences by age."""
        seen: dict[str, list[tuple[int, float]]] = {}
        for gaps in self.nudged:
            for gap in gaps:
                if math.isfinite(gap.share):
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
