"""The one judge of a comparison. It reads only traces, and it alone gives a status.

It starts from `incomplete`, and passes once all of these are shown:

1. The sides differ as the user meant, and each ran its own code and packages.
2. Both went through a whole life: set-up, every compared step, a save, and the `after` commands.
3. Every metric, tensor and saved file of either side has its partner, and agrees with it.
4. Some of the change ran.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from check_metrics.controls import with_controls
from check_metrics.english import counted, some
from check_metrics.judge import Judge
from check_metrics.rounding import Envelope, Measurements, gaps_between
from check_metrics.verdict import CheckResult, Status, worst
from harness.judge.asking import BASE, HEAD, Needs, Question, Run, Runs, SideFailed, SideName
from harness.judge.blame import lay_blame, list_packages
from harness.judge.cells import cell_status
from harness.judge.cost import weigh_cost
from harness.judge.coverage import (
    coverage_of,
    files_used,
    not_their_own,
    shared_outside,
    stays_in_the_learner,
)
from harness.judge.describing import LATER_STEPS, describe, name_lines, unseen
from harness.judge.measurements import (
    FINGERPRINT,
    OPTIMIZER_STEPS,
    measurements_of,
    says_something,
    shared_metrics,
    without,
)
from harness.judge.numbers import Examined, examine
from harness.judge.saved import saved_files_differ
from harness.judge.seeds import decide_by_seeds, whole_pair
from harness.judge.stored_trace import against_stored
from harness.runs.comparison import Comparison, Finding
from harness.runs.plan import with_ends_of_controls
from harness.runs.tensors import PREFIX
from harness.runs.trace import Trace

_MAX_REASONS = 5
_SAME_SIDES = (
    "Both sides have the same code, settings and packages, so there is nothing to compare. "
    "To check your last commit, give --base HEAD~1."
)


def judge(question: Question, traces: Mapping[Run, Trace]) -> Comparison | Needs:
    """The comparison, or the runs that it needs next. Make those, and then ask again."""
    result = _of_the_sides(question, traces)
    if isinstance(result, Comparison) and (result.finding or result.status == "pass"):
        try:
            against_stored(question, Runs(traces), result)
        except Needs as needs:
            return needs
    return result


def _of_the_sides(question: Question, traces: Mapping[Run, Trace]) -> Comparison | Needs:
    result, runs = question.known.model_copy(deep=True), Runs(traces)
    status: Status = "incomplete"
    if question.obstacle:
        result.problems.append(question.obstacle)
        return result
    if result.same_sides:
        if question.allow_same_sides:
            result.status = "pass"
        else:
            result.problems.append(_SAME_SIDES)
        return result
    try:
        if question.cell:
            status = cell_status(question, question.cell, runs, result)
        else:
            status = _status(question, runs, result)
            lay_blame(question, runs, result)
            weigh_cost(question, runs, result, confirms=status != "fail" and not result.problems)
            status = "fail" if result.cost.fails else status
    except Needs as needs:
        return needs
    except SideFailed as failure:
        result.problems += [str(failure), *failure.trace.hints]
        result.log_tail = list(failure.trace.log_tail)
    result.base.run_dir, result.head.run_dir = traces[BASE].run_dir, traces[HEAD].run_dir
    _note_coverage(question, traces, result)
    name_lines(question.diff, result)
    result.status = worst([status, "incomplete" if result.problems else "pass"])
    return result if question.allow_untested else untested(result)


def untested(result: Comparison) -> Comparison:
    """The result for a change that no other recipe has run either."""
    if result.change_ran is not False or result.status == "fail" or result.finding is None:
        return result
    problem = (
        "None of the changed code ran. Compare a recipe that reaches it, or give more --steps. "
        "To pass it untested, add --allow-untested."
    )
    reproduce = result.reproduce.removesuffix(" --allow-untested")
    problems = [*result.problems, problem]
    return result.model_copy(
        update={"status": "incomplete", "problems": problems, "reproduce": reproduce}
    )


def _status(question: Question, runs: Runs, result: Comparison) -> Status:
    controls = [Run("head", control=name) for name in question.control_checks]
    controls += [Run("base", control=name) for name in sorted(question.controls_on_base)]
    runs.attempt(BASE, HEAD, *controls)  # They can all train at once.
    head, base = runs.need(HEAD, BASE)
    packages_should_differ = bool(question.diff.package_lists or question.package_groups)
    if base.ran_on != head.ran_on or (base.packages != head.packages) != packages_should_differ:
        runs.need_fresh(BASE)
    result.packages = list_packages(base.packages, head.packages)
    result.problems += not_their_own(question.diff, base, head)
    result.problems += _nothing_to_compare(question, base, head)
    if result.problems:
        return "incomplete"

    examined = examine(question, runs)
    if examined.finding != "identical" and (clash := _hardware_clash(base, head)):
        result.problems.append(clash)
        return "incomplete"
    if examined.finding == "unrepeatable":
        step = examined.beyond[0].step
        result.notes.append(f"The base differs from itself from step {step}. {question.advice}")
    judged = runs
    if question.can_replay and (examined.finding == "unrepeatable" or examined.flip_at is not None):
        examined, judged = _on_replayed_rollouts(question, runs, examined, result)
    describe(examined, result)
    if (
        examined.flip_at is not None
        and examined.flip_at <= examined.step_of(0)
        and examined.base.probed
    ):
        result.problems.append(
            "Rounding changed the very first samples, so no gradient was compared."
        )
    result.unseen += unseen(question, base, head, examined, result)

    # Seeds see neither saved files nor controls, so they could only excuse a fault in those.
    if examined.finding != "changed" and _differs_in_more(question, judged, examined, result):
        return "fail"
    if _controls_changed(question, runs, examined, result):
        return "fail"
    if result.finding == "changed" and result.expect == "same":
        return "fail"
    if result.problems:
        return "incomplete"
    if result.finding in ("identical", "rounding"):
        if result.expect == "same" or question.whole_steps is None:
            return "pass"
        if status := _on_one_full_pair(question, runs, examined, result):
            return status
    return decide_by_seeds(question.seeds, runs, result)


def _measured(question: Question, trace: Trace) -> Measurements:
    return measurements_of(trace, question.ignore, question.checked | question.checked_on_base)


def _nothing_to_compare(question: Question, base: Trace, head: Trace) -> Iterator[str]:
    before, after = _measured(question, base), _measured(question, head)
    if not any(says_something(before, metric) for metric in shared_metrics(before, after)):
        yield (
            "The two sides share no metric but times, counters, learning rates and NaN. "
            "Log a loss or a reward within the compared steps, or give more --steps."
        )
    for checked, one, other in (
        (question.checked, base, head),
        (question.checked_on_base, head, base),
    ):
        for metric in sorted(checked & one.history.keys() - other.history.keys()):
            side = "head" if one is base else "base"
            yield f"The recipe checks {metric!r}, which the {side} does not log."
    if not any(fnmatchcase(f"{PREFIX}*", glob) for glob in question.ignore):
        for lack in sorted({*base.unobserved, *head.unobserved}):
            yield f"{lack} To do without it, add '{PREFIX}*' to compare.ignore."


def _hardware_clash(base: Trace, head: Trace) -> str | None:
    if None in (base.ran_on, head.ran_on) or base.ran_on == head.ran_on:
        return None
    return (
        f"The base ran on {base.ran_on} and the head on {head.ran_on}, which round differently. "
        "Hold the recipe to one kind of machine, with a partition, constraint or runner label."
    )


def _on_replayed_rollouts(
    question: Question, runs: Runs, live: Examined, result: Comparison
) -> tuple[Examined, Runs]:
    """Trains both sides on the base's rollouts, which takes the sampler out of the question."""
    replays = replace(runs, rollouts="replay")
    try:
        (recording,) = runs.need(Run("base", rollouts="record"))
        # verl samples anew, and says nothing, where it finds no rollouts to replay.
        if not recording.rollouts or any(
            trace.rollouts != recording.rollouts for trace in replays.need(BASE, HEAD)
        ):
            fix = "On the ray launcher, set ray.shared."
            result.notes.append(f"The rollouts were not all recorded, so none was replayed. {fix}")
            return live, runs
        replayed = examine(question, replays)
    except SideFailed as failure:
        result.notes.append(f"The rollouts could not be replayed. {failure}")
        return live, runs
    if replayed.finding == "unrepeatable":
        result.notes.append("It differs from itself on replayed rollouts too.")
        return live, runs
    heads = *runs.need(HEAD), *replays.need(HEAD)
    covers_it = not question.settings_differ and stays_in_the_learner(question.diff, *heads)
    if replayed.finding == "changed" or live.flip_at or covers_it:
        result.unseen.append("Sampling. Both sides trained on the base's rollouts.")
        return (
            (live, runs)
            if replayed.finding == "identical" and live.flip_at
            else (replayed, replays)
        )
    result.notes.append(
        f"On the base's rollouts the finding is {replayed.finding}, but the change may also "
        "affect sampling, which a replay leaves out."
    )
    return live, runs


def _differs_in_more(
    question: Question, runs: Runs, examined: Examined, result: Comparison
) -> bool:
    """Looks at what has no partner among the numbers that were compared, and at saved files."""
    base, head = examined.base, examined.head
    came, went = (
        sorted(one.series.keys() - other.series.keys() - {OPTIMIZER_STEPS, FINGERPRINT})
        for one, other in ((head, base), (base, head))
    )
    if not runs.control:
        result.came, result.went = came, went
    broken = {
        metric: head.step_of(metric, at)
        for metric in came
        for at, value in reversed(head.series[metric].items())
        if not math.isfinite(value)
    }
    if broken:
        result.finding, result.first_step = "changed", min(broken.values())
        result.metrics = sorted(broken)
        result.notes.append(f"{some(result.metrics)} is new on the head, and is not finite.")
        return True
    result.problems += _without_partners(examined, came, went)
    if saved_files_differ(question, runs, examined, result):
        result.finding, result.first_step = "changed", result.last_step
        return True
    return False


def _without_partners(examined: Examined, came: list[str], went: list[str]) -> Iterator[str]:
    base, head = examined.base, examined.head
    new_series = [head.series[metric] for metric in came]  # One may only have been renamed.
    remedy = "If that is meant, list it under compare.ignore."
    if lost := [metric for metric in went if base.series[metric] not in new_series]:
        yield f"The base logs {some(lost)}, and the head does not. {remedy}"
    if base.probed != head.probed:
        yield (
            f"The probe saw a torch optimizer only on the {'base' if base.probed else 'head'}. "
            f"If that is meant, add '{PREFIX}*' to compare.ignore."
        )
    if examined.finding == "unrepeatable":
        return  # Episodes end at other steps in every run.
    end = math.inf if examined.flip_at is None else examined.flip_at
    holes = {
        metric: step
        for metric in base.series.keys() & head.series.keys()
        for at in sorted(base.series[metric].keys() ^ head.series[metric].keys(), reverse=True)
        if (step := base.step_of(metric, at)) < end
    }
    if holes:
        step = min(holes.values())
        yield f"Only one side logs {some(sorted(holes))} at some steps, first at {step}. {remedy}"


def _controls_changed(question: Question, runs: Runs, main: Examined, result: Comparison) -> bool:
    for name, texts in question.control_checks.items():
        after = _control_results(runs, "head", name, texts)
        is_shared = name in question.controls_on_base
        before = _control_results(runs, "base", name, texts) if is_shared else [None] * len(after)
        for old, new in zip(before, after, strict=True):
            if new.status == "pass" or main.finding == "unrepeatable":
                continue
            if old is not None and old.status == new.status == "fail":
                result.notes.append(f"{new.check} already fails on the base. {new.message}")
            elif new.status != "fail":
                result.problems.append(f"{new.check} is {new.status} on the head. {new.message}")
            elif _control_results(runs, "head", name, [new.check], repeat=1)[0].status == "fail":
                held = "holds on the base and " * bool(old)
                result.notes.append(f"{new.check} {held}fails on the head. {new.message}")
                if result.finding != "changed":
                    result.finding, result.first_step = "changed", new.parted_at
                    result.metrics = [reading.metric for reading in new.readings]
                    _control_runs_differ(question, runs, result)
                return True
    return result.finding in ("identical", "rounding") and _control_runs_differ(
        question, runs, result
    )


def _control_results(
    runs: Runs, side: SideName, name: str, texts: Sequence[str], repeat: int = 0
) -> list[CheckResult]:
    plain, control = runs.need(Run(side, repeat), Run(side, repeat, control=name))
    schedule = with_ends_of_controls(plain.schedule, {name: control.schedule})
    history = with_controls(plain.history, {name: control.history})
    return list(Judge(schedule).verdict([history], texts).checks)


def _control_runs_differ(question: Question, runs: Runs, result: Comparison) -> bool:
    """Code that only a control runs, such as a resume, shows only in that control's runs."""
    for name in sorted(question.controls_alike):
        controlled = replace(runs, control=name)
        result.problems += not_their_own(question.diff, *controlled.need(BASE, HEAD))
        examined = examine(question, controlled)
        if examined.finding == "changed":
            describe(examined, result)
        if examined.finding == "changed" or _differs_in_more(
            question, controlled, examined, result
        ):
            result.notes.append(f"These figures are from the runs of the control {name!r}.")
            return True
        if examined.finding == "rounding" and result.finding == "identical":
            result.finding = "rounding"
            result.notes.append(f"Only the runs of the control {name!r} differ.")
    return False


def _on_one_full_pair(
    question: Question, runs: Runs, short: Examined, result: Comparison
) -> Status | None:
    """A change that is meant to alter training may start late. None if the pair differs."""
    if refusal := runs.attempt(*whole_pair(1))[0].refusal:
        result.notes.append(refusal)
        return "suspect"
    base, head = (without(_measured(question, t), short.noise) for t in runs.need(*whole_pair(1)))
    envelope = Envelope(base)
    beyond = envelope.exceeded_by(base, head)
    is_exact = short.finding == "identical" and not gaps_between(base, head)
    finding: Finding = "changed" if beyond else "identical" if is_exact else "rounding"
    whole = Examined(finding, base, head, envelope, beyond)
    describe(whole, result)
    result.unseen = [line for line in result.unseen if not line.startswith(LATER_STEPS)]
    if beyond:
        return None
    result.problems += _without_partners(whole, [], sorted(base.series.keys() - head.series.keys()))
    return "pass"


def _note_coverage(question: Question, traces: Mapping[Run, Trace], result: Comparison) -> None:
    bases, heads = (
        [traces[first], *(trace for run, trace in traces.items() if run.side == first.side)]
        for first in (BASE, HEAD)
    )
    if traces[HEAD].fault:
        return
    coverage = coverage_of(question.diff, bases, heads)
    result.change_ran, result.not_executed = coverage.some_ran, coverage.not_executed
    result.files = sorted({name for trace in heads for name in files_used(trace)})
    if result.finding in (None, "changed") and not result.pairs:
        return
    result.notes += coverage.reasons[:_MAX_REASONS]
    if coverage.not_executed and (shared := shared_outside(traces[BASE], traces[HEAD])):
        result.problems.append(
            f"One side read {some(shared)}, which the other wrote, and so may have skipped the "
            "change. Keep such files in the project's folder, or in $CONVERGE_CACHE_DIR."
        )
    elif question.require_coverage and coverage.not_executed:
        lines = counted(result.lines_not_executed, "changed line")
        result.problems.append(f"Coverage is required, and the head never executed {lines}.")
