"""Reads the differences between two sides: which count, and in which stage they began."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from check_metrics.names import (
    STAGES,
    Stage,
    direction_of,
    is_evaluation,
    is_learning_rate,
    stage_of,
)
from check_metrics.rounding import Envelope, Gap, Measurements, gaps_between
from harness.judge.measurements import (
    FINGERPRINT,
    OPTIMIZER_STEPS,
    STAGE_CHECKSUM,
    says_something,
    shared_metrics,
)
from harness.runs.comparison import CurvePair, Move

MAX_MOVES = 40
MAX_CURVES, MAX_CURVE_POINTS = 6, 400
# One item of a count, such as an accuracy, can tip over by rounding.
_TIPPED_SHARE, _COARSE_TIPPED_SHARE, _TIPPED_POINTS = 0.05, 0.25, 1 / 3
_SAMPLED: tuple[Stage, ...] = ("rollout", "reward")


def departures(
    envelope: Envelope, base: Measurements, head: Measurements, tipped_steps: Collection[int] = ()
) -> list[Gap]:
    """The gaps that rounding does not explain, the earliest first.

    At `tipped_steps` the gradient itself shows that something tipped over, such as a clipped ratio.
    """
    beyond, gaps = envelope.exceeded_by(base, head), gaps_between(base, head)
    rounded_from = next((gap.step for gap in gaps if gap.metric == FINGERPRINT), None)
    if rounded_from is None:
        return beyond
    if envelope.is_coarse and not envelope.forward_differs:
        rounded_from += 1  # Only the next forward pass meets other weights.
    # The probe sees whatever reaches the gradients, so a count that tips need not be guessed at.
    most = _COARSE_TIPPED_SHARE if envelope.is_coarse else _TIPPED_SHARE
    steady = {
        gap.metric
        for gap in beyond
        if gap.step < rounded_from
        or gap.metric == OPTIMIZER_STEPS
        or is_learning_rate(gap.metric)
        or gap.share > (math.inf if gap.step in tipped_steps else most)
        or math.isinf(gap.share)
    }
    counts = Counter(gap.metric for gap in (beyond if envelope.is_coarse else gaps))
    return [
        gap
        for gap in beyond
        if gap.metric in steady
        or (gap.metric.startswith(STAGE_CHECKSUM) and not envelope.is_coarse)
        or counts[gap.metric]
        > max(_TIPPED_POINTS * len(base.series[gap.metric]), is_evaluation(gap.metric))
    ]


def earliest_stage(gaps: Sequence[Gap]) -> Stage | None:
    """Of the metrics that moved at the first step."""
    first = {gap.metric for gap in gaps if gap.step == gaps[0].step}
    checksums = {metric for metric in first if metric.startswith(STAGE_CHECKSUM)}
    stages = {stage_of(metric) for metric in checksums or first}
    return next((stage for stage in STAGES if stage in stages), None)


def is_sampled(run: Measurements) -> bool:
    """Whether the trainer logs anything about samples of its own, as in RL."""
    return any(stage_of(metric) in _SAMPLED for metric in run.series)


def weights_moved(base: Measurements, head: Measurements) -> bool | None:
    """By as little as a bit. None if the probe did not see them on both sides."""
    if not (base.probed and head.probed):
        return None
    return any(gap.metric == FINGERPRINT for gap in gaps_between(base, head))


def machine_noise(base: Measurements, again: Measurements, checked: Collection[str]) -> list[str]:
    """Metrics that differ between two runs of the base although the training does not.

    These are readings of the machine, under names that do not say so.
    """
    noisy = {gap.metric for gap in gaps_between(base, again)}
    if weights_moved(base, again) is False:
        return sorted(noisy - {*checked} - base.probed)
    unknown = {m for m in noisy if not (m in checked or stage_of(m) or direction_of(m))}
    steady = [m for m in shared_metrics(base, again) if m not in noisy and says_something(base, m)]
    varies = any(len(set(base.series[metric].values())) > 1 for metric in steady)
    return sorted(unknown - base.probed) if varies else []


def moves_of(gaps: Sequence[Gap], run: Measurements) -> list[Move]:
    """Each metric's first gap: the earliest step first, then the earliest stage."""
    firsts = {gap.metric: gap for gap in sorted(gaps, key=lambda gap: gap.step)[::-1]}.values()
    moves = [
        Move(
            metric=gap.metric,
            step=gap.step,
            stage=stage_of(gap.metric),
            base=gap.base,
            head=gap.other,
            size=_relative(gap),
        )
        for gap in firsts
        if gap.metric not in run.hashes
    ]
    order = [*STAGES, None]
    return sorted(moves, key=lambda move: (move.step, order.index(move.stage), move.metric))


def curves_of(
    envelope: Envelope, base: Measurements, head: Measurements, metrics: Iterable[str]
) -> list[CurvePair]:
    shared, gaps = set(shared_metrics(base, head)) - base.hashes, gaps_between(base, head)
    plain = (m for m in dict.fromkeys(metrics) if m in shared and not m.startswith(STAGE_CHECKSUM))
    curves = []
    for metric in list(plain)[:MAX_CURVES]:
        points = [at for at in base.series[metric] if at in head.series[metric]][:MAX_CURVE_POINTS]
        steps, scales = [base.step_of(metric, at) for at in points], base.scales(metric)
        ages = [max(step - gaps[0].step, 0) if gaps else 0 for step in steps]
        curves.append(
            CurvePair(
                metric=metric,
                steps=steps,
                base=[base.series[metric][at] for at in points],
                head=[head.series[metric][at] for at in points],
                allowed=[
                    envelope.allowed(metric, age) * scales.get(at, 0)
                    for at, age in zip(points, ages, strict=True)
                ],
            )
        )
    return curves


def _relative(gap: Gap) -> float:
    """As a share of the base's value, so that a flipped sign is 200%."""
    size = abs(gap.base - gap.other) / abs(gap.base) if gap.base else math.inf
    return math.inf if math.isnan(size) else size
