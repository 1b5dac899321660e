"""Gathers all of a recipe's runs for the judge, so that trying again cannot wash a failure out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from check_metrics import History, Verdict
from check_metrics.verdict import CheckResult
from harness.ci.nightly.comparing import as_check, comparison_of
from harness.ci.nightly.uploads import PlannedRecipe, Upload
from harness.ci.nightly.verifying import verification_of
from harness.judge.comparison import untested
from harness.judge.explaining import explain_if_red
from harness.judge.verdicts import Evidence, counts, verdict_of
from harness.reports.changes import command_that_shows
from harness.runs.baselines.reference import Reference
from harness.runs.comparison import CHECK, Comparison
from harness.runs.curves.marks import sketch_of
from harness.runs.explanation import Explanation
from harness.runs.record import RunRecord, Trigger, verdict_fields
from harness.runs.verification import CHECK as VERIFICATION_CHECK
from harness.runs.verification import Verification


@dataclass(frozen=True)
class Collected:
    """`alone` is its verdict as if there were no other. `current` if it is this plan's."""

    record: RunRecord
    history: History
    alone: Verdict
    current: bool

    @property
    def counts(self) -> bool:
        return counts(self.record)


@dataclass(frozen=True)
class Judged:
    """The attempts come oldest first, and at least one is current."""

    planned: PlannedRecipe
    reference: Reference
    attempts: list[Collected]
    verdict: Verdict
    explanation: Explanation | None = None
    comparison: Comparison | None = None
    unusual: Sequence[str] = ()  # sentences on its time and memory
    verification: Verification | None = None

    @property
    def current(self) -> list[Collected]:
        return [attempt for attempt in self.attempts if attempt.current]

    @property
    def seconds(self) -> float:
        return sum(attempt.record.seconds for attempt in self.current)

    @property
    def reason(self) -> str:
        """The first thing that kept it from passing."""
        status = self.verdict.status
        if status == "incomplete" and self.verdict.problems:
            return self.verdict.problems[0]
        deciding = (c for c in self.verdict.checks if c.status == status and not c.advisory)
        short = (CHECK, VERIFICATION_CHECK)
        return next((c.message if c.check in short else c.check for c in deciding), "")

    @property
    def reproduce(self) -> str:
        """The command of an attempt that shows the verdict by itself, if there is one."""
        showing = (a.record for a in self.attempts[::-1] if a.alone.status == self.verdict.status)
        return command_that_shows(next(showing, self.record))

    @property
    def record(self) -> RunRecord:
        """The one that stands for the recipe in this plan."""
        counted = [attempt for attempt in self.current if attempt.counts]
        record = (counted or self.current[-1:])[0].record
        record = record.model_copy(update=self._short_results)
        return _with_verdict(record, self.verdict, self.explanation)

    def to_store(self) -> list[tuple[RunRecord, History]]:
        """This plan's attempts. Those of earlier plans stay as they were stored."""
        ids = [attempt.record.id for attempt in self.attempts if attempt.counts]
        entries, index = [], 0
        for attempt in self.current:
            shown = (self.verdict, self.explanation) if attempt.counts else (attempt.alone, None)
            record = _with_verdict(attempt.record, *shown)
            others = [id_ for id_ in ids if id_ != record.id and attempt.counts]
            short = self._short_results if index == 0 else dict.fromkeys(self._short_results)
            record = record.model_copy(update={"attempt": index, "judged_with": others, **short})
            entries.append((self._with_sketch(record, attempt.history), attempt.history))
            index += attempt.counts
        return entries

    @property
    def _short_results(self) -> dict[str, object]:
        return {"comparison": self.comparison, "verification": self.verification}

    def _with_sketch(self, record: RunRecord, history: History) -> RunRecord:
        own = {entry.check for entry in self.planned.run.recipe.checks}
        checks = [check for check in record.checks if check.check in own]
        sketch = sketch_of(history, self.reference.judge, checks)
        return record.model_copy(update={"sketch": sketch})


def judge_together(
    planned: PlannedRecipe,
    reference: Reference,
    runs: Sequence[tuple[RunRecord, History]],
    uploads: Sequence[Upload],
) -> Judged:
    in_order = sorted(runs, key=lambda run: run[0].started)
    evidence = [Evidence.of(*run) for run in in_order]
    attempts = []
    for (record, history), own in zip(in_order, evidence, strict=True):
        alone = replace(own, results=tuple(record.own_account().results))
        verdict = verdict_of(planned.run, reference, [alone])
        attempts.append(Collected(record, history, verdict, planned.plan.owns(record.id)))
    current = [attempt for attempt in attempts if attempt.current]
    missing = [fault for upload in uploads for fault in upload.faults]
    if not any(attempt.counts for attempt in current):
        # An earlier pass does not stand in for a run that was asked for and did not happen.
        missing += current[-1].alone.problems
    comparison, verification = comparison_of(planned, uploads), verification_of(planned, uploads)
    results = [
        *_failed_assertions(uploads),
        *([] if comparison is None else [as_check(comparison)]),
        *([] if verification is None else [verification.as_check()]),
    ]
    verdict = verdict_of(planned.run, reference, evidence, results, missing)
    if verdict.status == "pass":
        verdict = replace(verdict, problems=tuple(unconfirmed(planned, uploads)))
    notes = [note for attempt in current for note in attempt.record.own_account().notes]
    verdict = replace(verdict, notes=tuple(dict.fromkeys([*verdict.notes, *notes])))
    counted = [attempt.history for attempt in attempts if attempt.counts]
    explanation = explain_if_red(reference.source, counted, verdict)
    return Judged(
        planned, reference, attempts, verdict, explanation, comparison, verification=verification
    )


def judge_comparison(
    planned: PlannedRecipe,
    reference: Reference,
    blank: RunRecord,
    uploads: Sequence[Upload],
    is_tested: bool,
) -> Judged:
    """For a recipe that was only to be compared. `blank` is its record had nothing reported."""
    comparison = comparison_of(planned, uploads)
    assert comparison is not None
    comparison = comparison if is_tested else untested(comparison)
    attempt = _in_place_of_a_run(
        blank,
        "compare",
        as_check(comparison),
        comparison.reproduce,
        has_ended=bool(comparison.finding),
    )
    return Judged(planned, reference, [attempt], attempt.alone, None, comparison)


def judge_verification(
    planned: PlannedRecipe, reference: Reference, blank: RunRecord, uploads: Sequence[Upload]
) -> Judged:
    """For a recipe that was only to be verified."""
    verification = verification_of(planned, uploads)
    assert verification is not None
    attempt = _in_place_of_a_run(
        blank,
        "verify",
        verification.as_check(),
        verification.reproduce,
        has_ended=bool(verification.cells),
    )
    return Judged(planned, reference, [attempt], attempt.alone, verification=verification)


def _in_place_of_a_run(
    blank: RunRecord, trigger: Trigger, check: CheckResult, reproduce: str, has_ended: bool
) -> Collected:
    verdict = Verdict((check,), tuple(blank.problems))
    known = {"trigger": trigger, "reproduce": reproduce or blank.reproduce}
    ended = {"cause": None} if has_ended else {}
    return Collected(blank.model_copy(update=known | ended), History({}), verdict, current=True)


def unconfirmed(planned: PlannedRecipe, uploads: Sequence[Upload]) -> list[str]:
    """A sentence for each planned test that no upload shows to have run to its end."""
    asserting = {test.id for test in planned.entry.tests if test.asserts}
    sentences = []
    for test in planned.entry.test_ids:
        reports = [(u.report, bool(u.runs)) for u in uploads if u.report and u.report.test == test]
        # pytest fails a suspect run before its assertions, and other attempts may then clear it.
        enough = ("passed",) if test in asserting else ("passed", "failed")
        if any(trained and report.outcome in enough for report, trained in reports):
            continue
        if not reports:
            sentences.append(f"{test} never reported.")
            continue
        report, trained = reports[-1]
        if report.outcome in ("skipped", "cut short", "not started"):
            ending = f"was {report.outcome}"
        else:
            ending = "did not reach its assertions" if trained else "left no run"
        sentences.append(f"{test} {ending}. {report.message[:300]}".strip())
    return sentences


def _failed_assertions(uploads: Sequence[Upload]) -> list[CheckResult]:
    """A test that failed although its last run passed has failed in its own Python."""
    return [
        CheckResult(upload.report.test, "fail", message=upload.report.message)
        for upload in uploads
        if upload.report and upload.report.outcome == "failed" and upload.runs
        if max(upload.runs, key=lambda run: run[0].started)[0].status == "pass"
    ]


def _with_verdict(
    record: RunRecord, verdict: Verdict, explanation: Explanation | None
) -> RunRecord:
    own = {"own": record.own_account(), "explanation": explanation}
    return record.model_copy(update=verdict_fields(verdict) | own)
