"""From evidence to a recipe's verdict, and from verdicts to the status of a whole call.

Every command, pytest, the nightly and the bot get their answers here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

from check_metrics import CheckResult, History, Verdict
from check_metrics.verdict import Status, attempt_label, worst
from harness.judge.certainty import fails_for_good
from harness.launchers import endings
from harness.runs.baselines.reference import Reference
from harness.runs.plan import RunPlan
from harness.runs.record import RunRecord

NEVER_REPORTED = "never reported"
STOPPED_BY_SOMEONE = (endings.CANCELLED, endings.INTERRUPTED)
_NOT_TRIED = (NEVER_REPORTED, endings.CANNOT_RUN, *STOPPED_BY_SOMEONE)
_TOO_SOON = "It did not hold where the run stopped, but might have by the end."


@dataclass(frozen=True)
class Evidence:
    """What one run left behind."""

    history: History
    problems: tuple[str, ...] = ()  # why it is not whole, whatever its metrics show
    cause: str | None = None  # from harness.launchers.endings, if it broke off
    infrastructure: bool = False  # the cluster lost it before any check had failed
    results: tuple[CheckResult, ...] = ()  # of checks that do not read the history

    @classmethod
    def of(cls, record: RunRecord, history: History) -> Self:
        """A check that has failed stays failed, since more runs could only dilute it."""
        own = record.own_account()
        failed = (c for c in record.checks if c.status == "fail" and not c.advisory)
        # Records that were judged together share their failures, but not their endings.
        results = (*own.results, *(failed if counts(record) else ()))
        noted = History(history, own.reader_notes)
        return cls(noted, tuple(own.problems), record.cause, record.infrastructure, results)


class _Ended(Protocol):
    @property
    def cause(self) -> str | None: ...
    @property
    def infrastructure(self) -> bool: ...


def counts(run: _Ended) -> bool:
    """False if the cluster, the machine or a person decided how it ended, and not the commit."""
    return not (run.infrastructure or run.cause in _NOT_TRIED)


def verdict_of(
    plan: RunPlan,
    reference: Reference,
    runs: Sequence[Evidence],
    results: Iterable[CheckResult] = (),
    missing: Iterable[str] = (),
) -> Verdict:
    """Judges a recipe's runs together, the first one first. It starts and reads nothing.

    `results` are of checks made elsewhere, such as a test's assertions. `missing` names evidence
    that was due and did not come.
    """
    counted = [run for run in runs if counts(run)]
    verdict = _on_histories(plan, reference, counted) if counted else _unjudged(plan)
    problems = [
        attempt_label(index) + problem
        for index, run in enumerate(counted or runs[-1:])
        for problem in run.problems
    ]
    set_aside = [run for run in runs if not counts(run)]
    elsewhere = [
        *results,
        *(result for run in counted for result in run.results),
        *(result for run in set_aside for result in _certain_failures(plan, reference, run)),
    ]
    verdict = replace(
        verdict,
        checks=_worst_of_each(verdict.checks, elsewhere),
        problems=tuple(dict.fromkeys([*problems, *verdict.problems, *missing])),
    )
    notes = (*verdict.notes, *(reference.notes if counted else ()))
    return replace(verdict, notes=notes + _about_quarantine(plan, verdict))


class Standing(Protocol):
    """A recipe's place in a call: a run's record, or a comparison."""

    @property
    def status(self) -> Status: ...
    @property
    def quarantine(self) -> str | None: ...


@dataclass(frozen=True)
class PlainStanding:
    status: Status
    quarantine: str | None


S = TypeVar("S", bound=Standing)


def gating(recipes: Sequence[S]) -> Sequence[S]:
    """Quarantined recipes do not gate, unless no other ran: green needs something checked."""
    return [recipe for recipe in recipes if not recipe.quarantine] or recipes


def overall_status(recipes: Sequence[Standing]) -> Status:
    return worst(recipe.status for recipe in gating(recipes))


def _on_histories(plan: RunPlan, reference: Reference, runs: Sequence[Evidence]) -> Verdict:
    """Half a run can fail a check that the whole would have passed, so that is no failure."""
    verdict = reference.verdict(plan.recipe, [run.history for run in runs])
    ended: list[History] = []
    broken: list[History] = []
    for run in runs:
        (broken if run.cause or plan.schedule.shortfall(run.history) else ended).append(run.history)
    if not broken:
        return verdict
    certain = _failing_for_good(plan, broken)
    if ended:
        checks = reference.verdict(plan.recipe, ended).checks
        certain |= {result.check for result in checks if result.status == "fail"}
    softened = (
        replace(result, status="incomplete", margin=None, message=_TOO_SOON)
        if result.status == "fail" and result.check not in certain and result.parted_at is None
        else result
        for result in verdict.checks
    )
    return replace(verdict, checks=tuple(softened))


def _certain_failures(plan: RunPlan, reference: Reference, run: Evidence) -> list[CheckResult]:
    if not _failing_for_good(plan, [run.history]):
        return []
    checks = _on_histories(plan, reference, [run]).checks
    return [result for result in checks if result.status == "fail" and not result.advisory]


def _failing_for_good(plan: RunPlan, histories: Sequence[History]) -> set[str]:
    return {
        entry.check
        for entry, check in zip(plan.recipe.checks, plan.checks, strict=True)
        if any(fails_for_good(check, history, plan.schedule) for history in histories)
    }


def _unjudged(plan: RunPlan) -> Verdict:
    entries = sorted(plan.recipe.checks, key=lambda entry: entry.advisory)
    return Verdict(tuple(CheckResult(e.check, "incomplete", advisory=e.advisory) for e in entries))


def _worst_of_each(
    checks: Sequence[CheckResult], elsewhere: Sequence[CheckResult]
) -> tuple[CheckResult, ...]:
    others: dict[tuple[str, bool], list[CheckResult]] = {}
    for result in elsewhere:
        others.setdefault((result.check, result.advisory), []).append(result)
    groups = [[own, *others.pop((own.check, own.advisory), [])] for own in checks]
    return tuple(
        next(one for one in group if one.status == worst(each.status for each in group))
        for group in (*groups, *others.values())
    )


def _about_quarantine(plan: RunPlan, verdict: Verdict) -> tuple[str, ...]:
    quarantine = plan.recipe.quarantine
    if quarantine is None or verdict.status == "pass":
        return ()
    if quarantine.in_force():
        return (f"The recipe is quarantined: {quarantine}.",)
    return (f"Its quarantine has expired, so it gates again: {quarantine}.",)
