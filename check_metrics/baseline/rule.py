"""The statistics of one look. Pure functions; docs/how/statistics.md gives the reasons.

Every test is Student's two-sample t-test with pooled variance. With one judged run, that is the
normal prediction interval.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from check_metrics.baseline import RERUNS_TO_DECIDE
from check_metrics.baseline.looks import best_tenth
from check_metrics.statistics.spread import Array, spread_between
from check_metrics.verdict import Status

# Shares of the false-alarm rate. They sum to less than 1, because real seeds have heavy tails.
POOLED_SHARE = 0.6
FELL_BACK_SHARE = 0.3
FAR_OUT_SHARE = 3e-5
# Further out than this many spreads, a worse run adds no variance to hide behind.
CLIP_SPREADS = 12.0
POWER = 0.8
# A run has fallen back when it has lost this share of what the baseline learns.
FALL_BACK = 0.5


@dataclass(frozen=True)
class Sample:
    """One number for each run. `side` is -1 if lower is worse, 1 if higher is, 0 if both are."""

    baseline: Array
    judged: Array
    side: int
    tolerance: float
    least_spread: float

    @cached_property
    def center(self) -> float:
        return float(self.baseline.mean())

    @cached_property
    def spread(self) -> float:
        return max(spread_between(self.baseline), self.least_spread)

    def excess(self, value: float) -> float:
        """How much worse than the baseline, beyond the tolerance. Negative if it is not."""
        shift = value - self.center
        return (shift * self.side if self.side else abs(shift)) - self.tolerance


@dataclass(frozen=True)
class Contrast:
    """A difference from the baseline, with its standard error."""

    excess: float
    error: float
    freedom: int
    tails: int

    @property
    def p_value(self) -> float:
        return min(1.0, self.tails * float(stdtr(self.freedom, -self.excess / self.error)))

    def limit(self, level: float) -> float:
        """The excess at which the p-value reaches `level`."""
        return -float(stdtrit(self.freedom, level / self.tails)) * self.error


@dataclass(frozen=True)
class Decision:
    status: Status
    p_value: float
    margin: float
    collapsed: int | None = None  # the attempt that failed the check alone


def decide(
    sample: Sample, screen: float, false_alarm: float, fell_back: list[bool] | None
) -> Decision:
    """`fell_back` says which attempts lost what they had learnt. None spares lone attempts."""
    attempts = len(sample.judged)
    pooled = _pooled(sample)
    if attempts <= RERUNS_TO_DECIDE:
        alone = [_alone(sample, value) for value in sample.judged]
        worst = min([pooled, *alone], key=lambda contrast: contrast.p_value)
        status: Status = "suspect" if worst.p_value < screen else "pass"
        return Decision(status, worst.p_value, worst.limit(screen) - worst.excess)
    level = POOLED_SHARE * false_alarm
    if pooled.p_value >= level and fell_back is not None:
        for index, value in enumerate(sample.judged):
            tests = [(_alone(sample, value), FAR_OUT_SHARE)]
            if fell_back[index]:
                against_all = _alone(sample, value, peers=np.delete(sample.judged, index))
                tests += [(tests[0][0], FELL_BACK_SHARE / 2), (against_all, FELL_BACK_SHARE / 2)]
            for contrast, share in tests:
                if contrast.p_value < (own_level := share * false_alarm / attempts):
                    margin = contrast.limit(own_level) - contrast.excess
                    return Decision("fail", contrast.p_value, margin, collapsed=index)
    status = "fail" if pooled.p_value < level else "pass"
    return Decision(status, pooled.p_value, pooled.limit(level) - pooled.excess)


def fallen_back(sample: Sample, start: float, curves: list[Array]) -> list[bool]:
    """Which attempts learnt, and by this look had lost much of it again.

    `start` is the baseline's first value, and `curves` are the attempts' up to this look.
    """
    learnt = sample.center - start
    direction, much = math.copysign(1, learnt), FALL_BACK * abs(learnt)
    return [
        direction * (sample.center - value) > much
        and direction * (best_tenth(curve, direction) - value) > much
        for curve, value in zip(curves, sample.judged.tolist(), strict=True)
    ]


def detectable_shift(sample: Sample, screen: float, false_alarm: float) -> float:
    """The lasting shift that would get through both the screen and the reruns, at `POWER`."""
    runs, tails = len(sample.baseline), _tails(sample)
    attempts = max(len(sample.judged), RERUNS_TO_DECIDE + 1)
    shifts = []
    for judged, level in ((1, screen), (attempts, POOLED_SHARE * false_alarm)):
        error = sample.spread * math.sqrt(1 / runs + 1 / judged)
        stage = Contrast(0.0, error, runs + judged - 2, tails)
        shifts.append(stage.limit(level) + float(stdtrit(stage.freedom, POWER)) * error)
    return max(shifts) + sample.tolerance


def _pooled(sample: Sample) -> Contrast:
    reach = CLIP_SPREADS * sample.spread + sample.tolerance
    judged = np.clip(sample.judged, sample.center - reach, sample.center + reach)
    if len(judged) == 1:
        judged = sample.judged
    freedom = len(sample.baseline) + len(judged) - 2
    spread = spread_between(sample.baseline, judged)
    return _contrast(sample, float(judged.mean()), len(judged), spread, freedom)


def _alone(sample: Sample, value: float, peers: Array | None = None) -> Contrast:
    """One attempt against the baseline. Its peers, if given, help to estimate the spread."""
    known = sample.baseline if peers is None else np.concatenate([sample.baseline, peers])
    return _contrast(sample, value, 1, spread_between(known), len(known) - 1)


def _contrast(sample: Sample, mean: float, runs: int, spread: float, freedom: int) -> Contrast:
    spread = max(spread, sample.least_spread)
    error = spread * math.sqrt(1 / len(sample.baseline) + 1 / runs)
    return Contrast(sample.excess(mean), error, freedom, _tails(sample))


def _tails(sample: Sample) -> int:
    return 1 if sample.side else 2
