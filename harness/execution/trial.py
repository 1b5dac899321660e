"""One recipe's runs in one call, which are judged together, and the records that they leave."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from check_metrics import History, Verdict
from harness.execution.attempt import Attempt, log_tail
from harness.execution.cost import gpu_hours
from harness.judge.explaining import explain_if_red
from harness.judge.verdicts import verdict_of
from harness.runs.baselines.reference import Reference
from harness.runs.curves.marks import sketch_of
from harness.runs.explanation import Explanation
from harness.runs.masking import masked_record, secrets_of
from harness.runs.plan import RunPlan
from harness.runs.provenance import Checkout
from harness.runs.record import OwnAccount, RunRecord, Trigger, verdict_fields
from harness.runs.usage import logged_memory, peak_memory


@dataclass(frozen=True)
class Outcome:
    """Every run of a trial, the first one first. Each record holds their joint verdict."""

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
    night: str | None = None
    untracked: list[str] = field(default_factory=list)
    committed: datetime | None = None
    attempts: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    awaited: int = 1

    def verdict(self) -> Verdict:
        verdict = verdict_of(self.plan, self.reference, self.attempts)
        return replace(verdict, notes=(*verdict.notes, *self.notes))

    def outcome(self) -> Outcome:
        verdict = self.verdict()
        histories = tuple(attempt.history for attempt in self.attempts)
        explanation = explain_if_red(self.reference.source, histories, verdict)
        records = (self._record(index, verdict, explanation) for index in range(len(histories)))
        return Outcome(tuple(records), histories)

    def record_alone(self, attempt: Attempt, note: str | None = None) -> RunRecord:
        """For an attempt that is not judged with the others."""
        alone = replace(self, attempts=[attempt], notes=[note] if note else []).outcome()
        return alone.record.model_copy(update={"attempt": len(self.attempts)})

    def _record(self, index: int, verdict: Verdict, explanation: Explanation | None) -> RunRecord:
        attempt = self.attempts[index]
        plan = attempt.plan
        # metrics.json lacks a cut-off record, so judging it again must not clear these.
        in_doubt = (check for check in verdict.checks if check.status == "incomplete")
        record = RunRecord(
            id=plan.id,
            recipe=plan.recipe.name,
            **verdict_fields(verdict),
            own=OwnAccount(
                problems=list(attempt.problems),
                results=[*attempt.results, *(in_doubt if attempt.history.cut_records else ())],
                reader_notes=list(attempt.history.notes),
                notes=self.notes,
                control_dirs=attempt.control_dirs,
            ),
            seed=plan.seed,
            overrides=[override.text for override in plan.template.overrides],
            reproduce=plan.reproduce,
            run_dir=str(plan.run_dir),
            whole=not (attempt.problems or self.reference.shortfall(attempt.history)),
            attempt=index,
            judged_with=[other.plan.id for other in self.attempts if other is not attempt],
            fingerprint=plan.template.fingerprint,
            trigger=self.trigger,
            night=self.night,
            hardware=self.hardware,
            ran_on=attempt.ran_on,
            peak_memory=peak_memory(plan.run_dir),
            logged_memory=logged_memory(attempt.history),
            commit=self.checkout.commit,
            branch=self.checkout.branch,
            edits=self.checkout.edits,
            untracked=self.untracked,
            committed=self.committed,
            started=attempt.started,
            seconds=attempt.seconds,
            gpu_hours=gpu_hours(plan, attempt.seconds) + attempt.control_gpu_hours,
            log_tail=log_tail(plan.job.log),
            packages=attempt.packages,
            sketch=sketch_of(attempt.history, self.reference.judge, verdict.checks),
            cause=attempt.cause,
            infrastructure=attempt.infrastructure,
            quarantine=str(held) if (held := plan.recipe.quarantine_in_force()) else None,
            explanation=explanation,
        )
        return masked_record(record, secrets_of(plan.recipe))
