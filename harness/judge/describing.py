"""Writes what was examined into a comparison, and says what was not seen. It decides nothing."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from check_metrics.english import some
from check_metrics.names import STAGES, Stage, headline_metrics, stage_of
from check_metrics.rounding import Envelope, Gap, Measurements, gaps_between, is_printed
from harness.judge import findings
from harness.judge.asking import Question
from harness.judge.coverage import files_used
from harness.judge.measurements import FINGERPRINT, STAGE_CHECKSUM, shared_metrics
from harness.judge.numbers import Examined
from harness.judge.tensors.causes import percent
from harness.runs.comparison import Comparison, TensorMove, Where
from harness.runs.diff import Diff
from harness.runs.tensors import PREFIX
from harness.runs.trace import Trace

MAX_PARAMETERS, MAX_CAUSES = 40, 3
_FIGURES = {
    "weights": [],
    "gradient": ["grad_norm_before_clip", "grad_norm"],
    "clipped gradient": ["grad_norm"],
    "update": ["update_norm"],
}
_FINE = 1e-3  # A resolution that is finer than this is not worth a line.
# Caches, locks, logs and temporary files, which are no result of a run.
_SCRATCH = re.compile(r"/\.|cache|^/tmp/([^/]*$|tmp|ray/|torch)|/tmp\w{8}|\.(lock|log|tmp)$")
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
    if head.code is None and question.diff.code:
        yield (
            "Which lines ran, since the probe did not start. It needs a Python that is started "
            "without -S, -I or -E, by a script that adds to PYTHONPATH and does not replace it."
        )
    if not examined.base.probed:
        yield "Gradients and weights. The probe saw no torch optimizer."
    if examined.finding == "rounding" and (examined.tensors.resolution or 0) > _FINE:
        least = f"{percent(examined.tensors.resolution or 0)} in a gradient"
        if (tipped := examined.tensors.tipped_resolution) and not examined.in_float32:
            least += f", or {percent(tipped)} at some later steps"
        yield f"A change of under about {least}, which rounding also makes here."
    if regrouped := examined.tensors.regrouped:
        yield f"{some(regrouped)}, but for their joint norm. The head holds them in other pieces."
    if read := sorted(question.diff.data.keys() & files_used(head)):
        yield f"What {some(read)} does at other steps or settings. Only that it was read is known."
    if kept := _kept_outside(head):
        yield f"{some(kept)}, which it wrote outside its tree and run folder."
    if head.withheld:
        yield f"{some(sorted(head.withheld))}, which git ignores, and the sides were not given."


def _kept_outside(trace: Trace) -> list[str]:
    written = trace.code.written_outside if trace.code else ()
    return sorted(path for path in written if not _SCRATCH.search(path))


def describe(examined: Examined, result: Comparison) -> None:
    base, head, causes = examined.base, examined.head, examined.tensors.causes
    shared, gaps = shared_metrics(base, head), gaps_between(base, head)
    differs = examined.finding in ("changed", "unrepeatable")
    before_flip = [g for g in gaps if examined.flip_at is None or g.step < examined.flip_at]
    shown_gaps = examined.beyond if differs else before_flip
    figures = _figures(examined)
    moves = findings.moves_of([*shown_gaps, *_moved_figures(examined, *figures)], base)
    result.finding, result.compared = examined.finding, len({*shared} - base.probed)
    result.parameters = examined.tensors.compared
    fractional = [base.series[m] for m in shared if any(v % 1 > 0 for v in base.series[m].values())]
    result.as_printed = bool(fractional) and not base.probed and all(map(is_printed, fractional))
    result.first_step = examined.first_step if differs else next((g.step for g in shown_gaps), None)
    result.metrics, result.moves = [move.metric for move in moves], moves[: findings.MAX_MOVES]
    result.weights_moved = findings.weights_moved(base, head)
    if examined.finding == "changed" and result.weights_moved is not None:
        result.weights_moved = bool(causes)
    _locate(examined, result)
    last = max(base.step_of(metric, max(base.series[metric])) for metric in shared)
    result.last_step = last if examined.flip_at is None else examined.flip_at - 1
    logged = [move.metric for move in moves if move.metric in shared]
    curves = [metric for metric in shared if len(base.series[metric]) > 1]
    plotted = [*logged[:3], *headline_metrics(curves), *curves]
    result.curves = findings.curves_of(examined.envelope, base, head, plotted)
    result.notes += [note for note in _remarks(examined, shared) if note not in result.notes]


def _figures(examined: Examined) -> tuple[Measurements, Measurements]:
    """Each side's whole gradient, update and rate. They are shown, and never judged."""
    axis = examined.base.steps.get(FINGERPRINT, {})
    histories = [side.history() if examined.tensors.causes else {} for side in examined.samples]
    base, head = ({m: s for m, s in one.items() if isinstance(s, dict)} for one in histories)
    return Measurements(base, dict.fromkeys(base, axis)), Measurements(head)


def _moved_figures(examined: Examined, base: Measurements, head: Measurements) -> list[Gap]:
    """At the first step where a tensor of their kind moved."""
    first: dict[str, int] = {}
    for shift in reversed(examined.tensors.shifts):
        names = _FIGURES[shift.quantity] + ["lr"] * (shift.setting or [""]).count("lr")
        first |= {PREFIX + name: shift.step + 1 for name in names}
    gaps = gaps_between(base, head)
    return [gap for gap in gaps if first.get(gap.metric) == gap.point and gap.share > _FINE / 100]


def _stage(examined: Examined) -> Stage | None:
    """The probe cannot tell what moved a gradient, so a logged figure of an earlier stage may."""
    verdict = examined.tensors
    # An evaluation belongs to no stage, and may come before the first step.
    steps = [gap.step for gap in examined.beyond if stage_of(gap.metric)]
    steps += [examined.step_of(cause.step) for cause in verdict.causes[:1]]
    step = min(steps) if verdict.causes else examined.first_step
    logged = [gap for gap in examined.beyond if gap.step == step]
    if not verdict.causes or examined.step_of((cause := verdict.causes[0]).step) != step:
        return findings.earliest_stage(logged)
    if cause.stage == "update" or cause.module:
        return cause.stage
    if not (cause.step or verdict.forward_differs):
        # The first forward pass was the same, so even a slight difference is no noise.
        slight = Envelope(examined.base).exceeded_by(examined.base, examined.head)
        logged += [gap for gap in slight if gap.step == step]
    if list(examined.base.steps[FINGERPRINT].values()).count(step) > 1:
        # The logged loss of a step with several updates also shows what an earlier one did.
        logged = [g for g in logged if stage_of(g.metric) != "loss" or STAGE_CHECKSUM in g.metric]
    earliest = findings.earliest_stage(logged) if logged else None
    return min(earliest or cause.stage, cause.stage, key=STAGES.index)


def _locate(examined: Examined, result: Comparison) -> None:
    """The stage, and what the probe saw move first."""
    verdict = examined.tensors
    result.stage = _stage(examined) if examined.beyond or verdict.causes else None
    result.where, result.causes, result.tensors, result.size = None, [], [], None
    if not verdict.causes:
        return
    at = verdict.causes[0].step
    first = [cause for cause in verdict.causes if cause.step == at]
    named = next((cause for cause in first if cause.parameters), first[0])
    first = first[: first.index(named) + 1] if named.parameters else first  # The rest follows.
    module = next((cause for cause in first if cause.source or cause.module), first[0])
    result.where = Where(
        parameters=list(named.parameters[:MAX_PARAMETERS]),
        module=module.module,
        ranks=sorted(named.ranks or module.ranks),
        source=list(module.source),
    )
    result.causes = [cause.sentence for cause in first][:MAX_CAUSES]
    if any(s.step == at and s.quantity == "gradient" for s in verdict.shifts):
        result.size = verdict.sizes[at]
    result.tensors = [
        TensorMove(parameter=name, quantity=quantity, size=size, excess=excess)
        for name, quantity, size, excess in verdict.table(at)
    ]


def name_lines(diff: Diff, result: Comparison) -> None:
    """The changed lines that ran in the module that moved first, or else all that ran."""
    if result.where is None:
        return
    ran = {
        name: sorted({edit.line for edit in edits} - {*result.not_executed.get(name, ())})
        for name, edits in diff.code.items()
    }
    inside = {
        name: [
            line
            for line in lines
            if any(
                f"/{path}".endswith(f"/{name}") and low <= line <= high
                for path, low, high in result.where.source
            )
        ]
        for name, lines in ran.items()
    }
    chosen = inside if any(inside.values()) else ran
    result.where.lines = {name: lines for name, lines in sorted(chosen.items()) if lines}


def _remarks(examined: Examined, shared: list[str]) -> Iterator[str]:
    base = examined.base
    for run in (run for run in examined.runs if run.repeat):
        yield f"The {run.side}'s first run differed from its next two, so those were compared."
    if (
        examined.finding in ("rounding", "changed")
        and examined.envelope.guessed
        and not base.probed
    ):
        yield (
            "The probe saw no torch optimizer to nudge, so rounding was not measured. It was taken "
            f"to be a difference under {examined.envelope.allowed('', 0):.0g} at first."
        )
    if examined.in_float32:
        yield "Rounding in 16 bits blurs some steps here, so both sides also ran without autocast."
    if examined.runs[1].follows:
        yield "The head sampled other tokens, so it ran again with the base's tokens."
    if broken := [m for m in shared if any(value != value for value in base.series[m].values())]:
        yield f"{some(broken)} is NaN on the base."
