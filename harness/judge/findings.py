"""Reads the differences between two sides: which count, and in which stage they began."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from check_metrics.names import STAGES, Stage, direction_of, is_evaluation, stage_of
from check_metrics.rounding import Envelope, Gap, Measurements, gaps_between
from harness.judge.measurements import STAGE_CHECKSUM, WEIGHTS, says_something, shared_metrics
from harness.runs.comparison import CurvePair, Move

MAX_MOVES = 40
MAX_CURVES, MAX_CURVE_POINTS = 6, 400
# One item of a count, such as an accuracy, can tip over by rounding.
_TIPPED_SHARE, _TIPPED_POINTS = 0.05, 1 / 3
_SAMPLED: tuple[Stage, ...] = ("rollout", "reward")


def departures(envelope: Envelope, base: Measurements, head: Measurements) -> list[Gap]:
    """The gaps that rounding does not explain, the earliest first."""
    beyond = envelope.exceeded_by(base, head)
    gaps = gaps_between(base, head)
    rounded_from = next((gap.step for gap in gaps if gap.metric in base.probed), None)
    if rounded_from is None:
        return beyond
    # The probe sees whatever reaches the gradients, so a count that tips need not be guessed at.
    differing = Counter(gap.metric for gap in gaps)
    steady = {gap.metric for gap in beyond if gap.share > _TIPPED_SHARE or gap.step < rounded_from}
    tipped = {
        metric
        for metric, count in differing.items()
        if metric not in base.probed | steady and not metric.startswith(STAGE_CHECKSUM)
        if count <= max(_TIPPED_POINTS * len(base.series[metric]), is_evaluation(metric))
    }
    reached_gradients = next((gap.step for gap in beyond if gap.metric in base.probed), None)
    return [
        gap
        for gap in beyond
        if gap.metric not in tipped
        or (reached_gradients is not None and gap.step >= reached_gradients)
    ]


def earliest_stage(gaps: Sequence[Gap]) -> Stage | None:
    """Of the metrics that moved at the first step."""
    first = {gap.metric for gap in gaps if gap.step == gaps[0].step}
    checksums = {metric for metric in first if metric.startswith(STAGE_CHECKSUM)}
    stages = {stage_of(metric) for metric in checksums or first}
    return next((stage for stage in STAGES if stage in stages), None)


def may_be_a_flip(
    envelope: Envelope, base: Measurements, head: Measurements, beyond: Sequence[Gap]
) -> bool:
    """Whether rounding came first, and may then have changed what was sampled."""
    if gaps_between(base, head)[0].step == beyond[0].step:
        return False
    stage = earliest_stage(beyond)
    if f"{STAGE_CHECKSUM}rollout" in base.series:
        return stage == "rollout"
    samples = bool(envelope.jump_ages) or any(stage_of(m) in _SAMPLED for m in base.series)
    return samples and stage not in ("data", "update") and weights_moved(base, head) is not False


def weights_moved(base: Measurements, head: Measurements) -> bool | None:
    """None if the probe did not see them on both sides."""
    if not any(metric.startswith(WEIGHTS) for metric in shared_metrics(base, head)):
        return None
    return any(gap.metric.startswith(WEIGHTS) for gap in gaps_between(base, head))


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
    firsts = {gap.metric: gap for gap in reversed(gaps)}.values()
    moves = [
        Move(
            metric=gap.metric,
            step=gap.step,
            stage=stage_of(gap.metric),
            base=gap.base,
            head=gap.other,
            size=gap.share if gap.metric in run.norms else _relative(gap),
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
    size = abs(gap.base - gap.other) / max(abs(gap.base), abs(gap.other))
    return gap.share if math.isnan(size) else size
