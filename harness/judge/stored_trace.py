"""Compares the accepted commit's run of tonight with its run of an earlier night.

A comparison runs both sides in tonight's environment, so it cannot see what an unpinned package
did to both. The earlier environment is gone, and a summary of its trace stands in for it.
"""

from collections.abc import Sequence

import numpy as np

from check_metrics.rounding import Envelope, Gap, Measurements, first_jump, gaps_between
from check_metrics.verdict import worst
from harness.judge import findings
from harness.judge.asking import BASE, Question, Run, Runs
from harness.judge.blame import list_packages
from harness.judge.measurements import FINGERPRINT, measurements_of, says_something, tensors_of
from harness.judge.numbers import MAX_NUDGES
from harness.runs.comparison import Comparison, StoredTrace, Where
from harness.runs.tensors import PREFIX
from harness.runs.trace import Trace

# A stored trace travels in a night's report, which has a limit.
_MAX_LOGGED, _MAX_PROBED = 6000, 4000  # figures


def against_stored(question: Question, runs: Runs, result: Comparison) -> None:
    """Leaves a trace in `result` for later nights. It is tonight's only if none fits."""
    if (key := question.stored_key) is None:
        return
    earlier = question.stored if question.stored and question.stored.key == key else None
    result.stored = earlier
    (trace,) = runs.attempt(BASE)
    if trace.fault:
        result.notes.append("The accepted commit did not run, so no earlier night was compared.")
        return
    tonight = _summary(question, trace, key)
    # Another kind of machine rounds in its own way, so it starts afresh.
    if earlier is None or earlier.ran_on != tonight.ran_on:
        result.stored = tonight
        return
    packages = list_packages(earlier.packages, tonight.packages)
    before, after = _measured(earlier, tonight), _measured(tonight, tonight)
    if not packages or not gaps_between(before, after) or result.finding == "changed":
        return

    def gaps_of(run: Run) -> list[Gap]:
        (again,) = runs.attempt(run)
        summary = _summary(question, again, key)
        return [] if again.fault else gaps_between(after, _measured(summary, tonight))

    nudges = [Run("base", nudge=n) for n in range(1, MAX_NUDGES + 1) if tonight.parameters]
    runs.attempt(Run("base", repeat=1), *nudges)
    astray, nudged = gaps_of(Run("base", repeat=1)), list(map(gaps_of, nudges))
    envelope = Envelope(
        after, [gaps for gaps in (astray, *nudged) if gaps], guessed=not any(nudged)
    )
    wandering = {gap.metric for gap in astray if gap.share > envelope.allowed("", 0)}
    beyond = envelope.exceeded_by(before, after)
    beyond = [gap for gap in beyond if any(nudged) or gap.metric not in wandering]
    if not beyond:
        return
    # Rounding can flip a sampled token, and all that follows then differs.
    may_be_chance = any(nudged) and first_jump(beyond) == beyond[0].step
    is_red = result.expect == "same" and not may_be_chance
    result.status = worst([result.status, "fail" if is_red else "suspect"])
    result.finding = "changed"
    result.same_sides, result.since_stored = False, True
    result.packages, result.to_blame = packages, "packages"
    packages[0].blamed = len(packages) == 1
    _describe(beyond, before, tonight.parameters, result)
    if may_be_chance:
        result.notes.append("The samples differ first, which rounding in a new kernel can also do.")


def _describe(
    beyond: Sequence[Gap], before: Measurements, parameters: Sequence[str], result: Comparison
) -> None:
    logged = [gap for gap in beyond if gap.metric not in before.probed]
    first = [gap for gap in beyond if gap.step == beyond[0].step]
    moves = findings.moves_of(logged, before)
    result.first_step, result.stage = first[0].step, findings.earliest_stage(first)
    result.metrics, result.moves = [move.metric for move in moves], moves[: findings.MAX_MOVES]
    probed = sorted((g for g in first if g.metric in before.probed), key=lambda gap: -gap.share)
    # An update that moved only follows a gradient that did.
    probed = [gap for gap in probed if "grad_norm" in gap.metric] or probed
    names = [*dict.fromkeys(parameters[int(gap.metric.rpartition("/")[2])] for gap in probed)]
    module = names[0].rpartition(".")[0] or names[0] if names else None
    result.where = Where(parameters=names[: findings.MAX_MOVES], module=module) if names else None
    result.curves = []


def _summary(question: Question, trace: Trace, key: str) -> StoredTrace:
    """What was logged, and the size of each parameter's first gradients and updates."""
    measured = measurements_of(trace, question.ignore, question.checked_on_base)
    logged, room = {}, _MAX_LOGGED
    for metric in sorted(measured.series.keys() - measured.probed - measured.hashes):
        if says_something(measured, metric) and (room := room - len(measured.series[metric])) > 0:
            points = measured.series[metric].items()
            logged[metric] = {measured.step_of(metric, at): value for at, value in points}
    tensors = tensors_of(trace, question.ignore)
    sampled = [*zip(tensors.parameters, tensors.first_copies(), strict=True)][: _MAX_PROBED // 2]
    gradients, updates = {}, {}
    for name, one in sampled:
        steps = range(min(one.steps, _MAX_PROBED // (2 * len(sampled))))
        moved = np.linalg.norm(one.after.astype(float) - one.before, axis=1)
        # Of several optimizer steps in a training step, the first is kept.
        at = {measured.step_of(FINGERPRINT, step + 1): step for step in reversed(steps)}
        gradients[name] = {shown: float(one.norms[at[shown]]) for shown in sorted(at)}
        updates[name] = {shown: float(moved[at[shown]]) for shown in sorted(at)}
    return StoredTrace(
        key=key,
        packages=dict(trace.packages),
        ran_on=trace.ran_on,
        logged=logged,
        gradients=gradients,
        updates=updates,
    )


def _measured(stored: StoredTrace, tonight: StoredTrace) -> Measurements:
    """Parameters go by their numbers, since a word in a name could be taken for a stage."""
    probed = {
        f"{PREFIX}{kind}/{number}": figures[name]
        for kind, figures in (("grad_norm", stored.gradients), ("update_norm", stored.updates))
        for number, name in enumerate(tonight.parameters)
        if name in figures
    }
    return Measurements(stored.logged | probed, probed=frozenset(probed))
