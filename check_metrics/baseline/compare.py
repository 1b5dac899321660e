"""Evaluates one baseline check, from aligned curves to its row in the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from check_metrics.baseline import RERUNS_TO_DECIDE, looks, rule
from check_metrics.baseline.alignment import Aligned, CannotCompare
from check_metrics.baseline.looks import Look
from check_metrics.english import counted
from check_metrics.history import Series
from check_metrics.language.nodes import BaselineCheck
from check_metrics.language.windows import Everything, Listed, describe_span
from check_metrics.statistics.grid import LARGEST, on_one_grid
from check_metrics.statistics.spread import Array, least_spread, resolution
from check_metrics.verdict import BaselineEvidence, CheckResult, Reading, worst

# The share of healthy verdicts that may come out suspect, and so cost reruns.
SCREEN = 0.1


@dataclass(frozen=True)
class Seen:
    """What one look found. `share` is its part of the verdict's error rates."""

    evidence: BaselineEvidence
    decision: rule.Decision
    share: float
    means: tuple[float, float]  # of the baseline's runs, and of the judged ones
    tolerance: float

    @property
    def surprise(self) -> tuple[float, float]:
        """Sorts the clearest first."""
        return self.decision.p_value / self.share, -abs(self.evidence.deviations)

    @property
    def value(self) -> float:
        values, collapsed = self.evidence.values, self.decision.collapsed
        return sum(values) / len(values) if collapsed is None else values[collapsed]

    @property
    def message(self) -> str:
        evidence, decision = self.evidence, self.decision
        values = ", ".join(f"{value:.4g}" for value in evidence.values)
        sentences = [
            f"At {describe_span(evidence.first_step, evidence.last_step)}: {values}, where "
            f"{evidence.runs} baseline runs had {evidence.low:.4g} to {evidence.high:.4g} "
            f"({evidence.deviations:+.1f} deviations, p = {decision.p_value:.2g})."
        ]
        if decision.collapsed is not None:
            which = f"Rerun {decision.collapsed}" if decision.collapsed else "The first run"
            sentences.append(f"{which} collapsed, which healthy runs beside it do not excuse.")
        if decision.status == "suspect":
            more = RERUNS_TO_DECIDE + 1 - len(evidence.values)
            sentences.append(f"It takes {counted(more, 'more seed')} to decide.")
        sentences.append(f"The smallest detectable shift is {evidence.shift_text}.")
        return " ".join(sentences)


def compare(
    text: str, node: BaselineCheck, aligned: Aligned, false_alarm: float, shared_by: int
) -> CheckResult:
    """`false_alarm` is the whole verdict's, which `shared_by` checks split between them."""
    try:
        seen = looks_at(node, aligned, false_alarm, shared_by)
    except CannotCompare as obstacle:
        return CheckResult(text, obstacle.status, message=obstacle.reason)
    shown, steps = deciding(seen), list(aligned.windows[len(aligned.baseline)])
    return CheckResult(
        check=text,
        status=shown.decision.status,
        value=shown.value,
        margin=_unscaled_shift(shown.decision.margin, node.log),
        message=shown.message,
        readings=(Reading(node.metric, steps[0], steps[-1], len(steps)),),
        baseline=tuple(one.evidence for one in seen),
        decided_on=(shown.evidence.first_step, shown.evidence.last_step),
    )


def looks_at(
    node: BaselineCheck, aligned: Aligned, false_alarm: float, shared_by: int
) -> list[Seen]:
    if (grid := on_one_grid(aligned.windows)) is None:
        reason = f"The run and the baseline log {node.metric!r} over different steps."
        raise CannotCompare("incomplete", reason)
    baseline, judged = np.split(_scaled(grid.values, node), [len(aligned.baseline)])
    quantum = resolution(baseline, judged, node.log)
    seen = []
    for look in _looks(node, len(grid.first)):
        window = baseline[:, look.start : look.stop]
        sample = rule.Sample(
            look.of(baseline),
            look.of(judged),
            node.side,
            math.log1p(node.tolerance) if node.log else node.tolerance,
            least_spread(window, quantum, 1.0 if node.log else float(np.abs(window).mean())),
        )
        span = (grid.first[look.start], grid.last[look.stop - 1])
        fell_back = None if look.is_early else _fell_back(sample, aligned, span[1], node)
        seen.append(see(sample, span, false_alarm, look.share / shared_by, fell_back, node.log))
    return seen


def see(
    sample: rule.Sample,
    span: tuple[int, int],
    false_alarm: float,
    share: float,
    fell_back: list[bool] | None,
    log: bool = False,
) -> Seen:
    levels = (max(SCREEN, false_alarm) * share, false_alarm * share)
    decision = rule.decide(sample, *levels, fell_back)
    baseline, judged = (np.exp(v) if log else v for v in (sample.baseline, sample.judged))
    evidence = BaselineEvidence(
        first_step=span[0],
        last_step=span[1],
        values=tuple(judged.tolist()),
        runs=len(baseline),
        low=float(baseline.min()),
        high=float(baseline.max()),
        deviations=(float(sample.judged.mean()) - sample.center) / sample.spread,
        p_value=decision.p_value,
        detectable_shift=_unscaled_shift(rule.detectable_shift(sample, *levels), log),
        log=log,
    )
    means = (float(baseline.mean()), float(judged.mean()))
    return Seen(evidence, decision, share, means, sample.tolerance)


def deciding(seen: Sequence[Seen]) -> Seen:
    """A passing check shows the same look every night; any other shows the one that decided."""
    status = worst(one.decision.status for one in seen)
    worst_ones = [one for one in seen if one.decision.status == status != "pass"] or seen[:1]
    return min(worst_ones, key=lambda one: one.surprise)


def _looks(node: BaselineCheck, points: int) -> list[Look]:
    if isinstance(node.window, Everything):
        return looks.whole_curve(points)
    return looks.each_step(points) if isinstance(node.window, Listed) else looks.one_window(points)


def _scaled(values: Array, node: BaselineCheck) -> Array:
    return np.log(values) if node.log else np.clip(values, -LARGEST, LARGEST)


def _unscaled_shift(shift: float, log: bool) -> float:
    # Few runs at a strict rate can put a limit past what a float holds.
    return math.expm1(min(shift, 100)) if log else shift


def _fell_back(
    sample: rule.Sample, aligned: Aligned, until: int, node: BaselineCheck
) -> list[bool]:
    def so_far(series: Series) -> Array:
        values = np.array([value for step, value in series.items() if step <= until])
        return _scaled(values[np.isfinite(values) & ((values > 0) | (not node.log))], node)

    if len(sample.judged) <= RERUNS_TO_DECIDE:
        return []
    start = float(np.mean([so_far(run)[0] for run in aligned.baseline]))
    return rule.fallen_back(sample, start, list(map(so_far, aligned.judged)))
