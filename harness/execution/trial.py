"""One recipe's attempts in one call, which are judged together."""

from dataclasses import dataclass, field, replace

from check_metrics import History, Verdict
from check_metrics.baseline.alignment import attempt_label
from check_metrics.verdict import CheckResult
from harness.execution.attempt import Attempt, log_tail
from harness.execution.cost import gpu_hours
from harness.judge.certainty import certain_failures
from harness.judge.explaining import explain_if_red
from harness.recipe.model import Recipe
from harness.runs.baselines.reference import Reference
from harness.runs.curves.marks import sketch_of
from harness.runs.explanation import Explanation
from harness.runs.plan import RunPlan
from harness.runs.provenance import Checkout, package_versions
from harness.runs.record import RunRecord, Trigger


@dataclass(frozen=True)
class Outcome:
    """Every attempt of a trial, the first one first. Each record holds their joint verdict."""

    records: tuple[RunRecord, ...]
    histories: tuple[History, ...]

    @property
    def record(self) -> RunRecord:
        return self.records[0]


@dataclass
class Trial:
    plan: RunPlan
    reference: Reference
    trigger: Trigger
    hardware: str | None
    checkout: Checkout
    attempts: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    awaited: int = 1

    def verdict(self) -> Verdict:
        recipe = self.plan.recipe
        problems = tuple(
            attempt_label(index) + problem
            for index, attempt in enumerate(self.attempts)
            for problem in attempt.problems
        )
        verdict = self.reference.verdict(recipe, [attempt.history for attempt in self.attempts])
        # Half a run can fail a check that the whole would have passed.
        if not self.attempts[0].launched or self.attempts[0].infrastructure:
            unjudged = (
                CheckResult(result.check, "incomplete", advisory=result.advisory)
                for result in verdict.checks
            )
            return Verdict(tuple(unjudged), problems, tuple(self.notes))
        first, *reruns = self.attempts
        if first.cause and not reruns:
            verdict = certain_failures(self.plan, first.history, verdict)
        notes = (*verdict.notes, *self.reference.notes, *self.notes)
        if verdict.status != "pass" or problems:
            notes += _about_quarantine(recipe)
        return replace(verdict, problems=problems + verdict.problems, notes=notes)

    def outcome(self) -> Outcome:
        verdict = self.verdict()
        histories = tuple(attempt.history for attempt in self.attempts)
        explanation = explain_if_red(self.reference.source, histories, verdict)
        records = (self._record(index, verdict, explanation) for index in range(len(histories)))
        return Outcome(tuple(records), histories)

    def _record(self, index: int, verdict: Verdict, explanation: Explanation | None) -> RunRecord:
        attempt = self.attempts[index]
        plan = attempt.plan
        return RunRecord(
            id=plan.id,
            recipe=plan.recipe.name,
            status=verdict.status,
            checks=list(verdict.checks),
            problems=list(verdict.problems),
            notes=list(verdict.notes),
            false_alarm=verdict.false_alarm,
            seed=plan.seed,
            overrides=[override.text for override in plan.template.overrides],
            reproduce=plan.reproduce,
            run_dir=str(plan.run_dir),
            whole=not attempt.problems and not plan.schedule.shortfall(attempt.history),
            attempt=index,
            judged_with=[other.plan.id for other in self.attempts if other is not attempt],
            fingerprint=plan.template.fingerprint,
            trigger=self.trigger,
            hardware=self.hardware,
            commit=self.checkout.commit,
            branch=self.checkout.branch,
            edits=self.checkout.edits,
            started=attempt.started,
            seconds=attempt.seconds,
            gpu_hours=gpu_hours(plan, attempt.seconds) + attempt.control_gpu_hours,
            log_tail=log_tail(plan.job.log),
            packages=package_versions(),
            sketch=sketch_of(attempt.history, self.reference.judge, verdict.checks),
            cause=attempt.cause,
            infrastructure=attempt.infrastructure,
            quarantine=str(held) if (held := plan.recipe.quarantine_in_force()) else None,
            explanation=explanation,
        )


def _about_quarantine(recipe: Recipe) -> tuple[str, ...]:
    if recipe.quarantine is None:
        return ()
    if recipe.quarantine.in_force():
        return (f"The recipe is quarantined: {recipe.quarantine}.",)
    return (f"Its quarantine has expired, so it gates again: {recipe.quarantine}.",)
