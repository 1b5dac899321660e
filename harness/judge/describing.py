"""Writes what was examined into a comparison, and says what was not seen. It decides nothing."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from check_metrics.english import some
from check_metrics.names import headline_metrics
from check_metrics.rounding import gaps_between, is_printed
from harness.judge import findings
from harness.judge.asking import Question
from harness.judge.measurements import (
    INITIAL_WEIGHTS,
    shared_metrics,
)
from harness.judge.numbers import Examined
from harness.runs.comparison import Comparison
from harness.runs.optimizer_log import PREFIX
from harness.runs.trace import Trace

_COARSE = 1e-3


LATER_STEPS = "Steps after "


def unseen(
    question: Question, base: Trace, head: Trace, examined: Examined, result: Comparison
) -> Iterator[str]:
    if examined.flip_at is not None:
        yield f"{LATER_STEPS}{result.last_step}, since rounding then changed what was sampled."
    elif question.whole_steps is not None:
        yield f"{LATER_STEPS}{result.last_step}. A full run has {question.whole_steps:,}."
    logged = base.history.keys() | head.history.keys()
    compared = examined.base.series.keys() | examined.head.series.keys()
    if ignored := [
        m for m in sorted(logged - compared) if any(fnmatchcase(m, g) for g in question.ignore)
    ]:
        yield f"{some(ignored)}, which the recipe ignores."
    if examined.noise:
        yield f"{some(examined.noise)}, in which two like runs of the base differed."
    if unlogged := sorted(question.checked - logged):
        yield f"{some(unlogged)}, which a check reads, but these steps do not log."
    if not examined.base.probed:
        yield "Gradients and weights. The probe saw no torch optimizer."
    if head.withheld:
        yield f"{some(sorted(head.withheld))}, which git ignores, and the sides were not given."


def describe(examined: Examined, result: Comparison) -> None:
    base, head = examined.base, examined.head
    shared, gaps = shared_metrics(base, head), gaps_between(base, head)
    shown_gaps = examined.beyond or [
        gap for gap in gaps if examined.flip_at is None or gap.step < examined.flip_at
    ]
    moves = findings.moves_of(shown_gaps, base)
    result.finding, result.compared = examined.finding, len(shared)
    result.as_printed = not base.probed and any(is_printed(base.series[m]) for m in shared)
    result.first_step = shown_gaps[0].step if shown_gaps else None
    result.stage = findings.earliest_stage(examined.beyond) if examined.beyond else None
    result.metrics, result.moves = [move.metric for move in moves], moves[: findings.MAX_MOVES]
    result.weights_moved = findings.weights_moved(base, head)
    last = max(base.step_of(metric, max(base.series[metric])) for metric in shared)
    result.last_step = last if examined.flip_at is None else examined.flip_at - 1
    plotted = [*result.metrics[:3], *headline_metrics(shared), f"{PREFIX}update_norm", *shared]
    result.curves = findings.curves_of(examined.envelope, base, head, plotted)
    result.notes += [note for note in _remarks(examined, shared) if note not in result.notes]


def _remarks(examined: Examined, shared: list[str]) -> Iterator[str]:
    base, head = examined.base, examined.head
    for run in (run for run in examined.runs if run.repeat):
        yield f"The {run.side}'s first run differed from its next two, so those were compared."
    if examined.finding in ("rounding", "changed") and examined.envelope.guessed:
        yield (
            "The probe saw no torch optimizer to nudge, so rounding was not measured. It was taken "
            f"to be a difference under {examined.envelope.allowed('', 0):.0g} at first."
        )
    widest = max(
        (examined.envelope.allowed(m, 0) for m in base.probed if "grad_norm" in m), default=0
    )
    if examined.finding == "rounding" and widest > _COARSE:
        yield (
            f"Rounding alone may move the gradient norm by {widest:.2%} here, so a smaller change "
            "is hidden. A comparison in float32 sees more."
        )
    if examined.beyond and any(
        g.metric.startswith(INITIAL_WEIGHTS) for g in gaps_between(base, head)
    ):
        yield "The weights differ before the first step."
    if broken := [m for m in shared if any(value != value for value in base.series[m].values())]:
        yield f"{some(broken)} is NaN on the base."
