"""Loads a plan's results into the store. Whatever was planned gets a record, reported or not."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from check_metrics import History
from harness.ci.nightly.comparing import comparison_of
from harness.ci.nightly.judging import (
    Judged,
    judge_comparison,
    judge_together,
    judge_verification,
    unconfirmed,
)
from harness.ci.nightly.plan import SETUP_MINUTES, SNAPSHOT_FILE, Ending, Plan
from harness.ci.nightly.uploads import PlannedRecipe, Upload, read_uploads
from harness.judge.verdicts import NEVER_REPORTED, STOPPED_BY_SOMEONE
from harness.launchers.endings import CANNOT_RUN, TIMEOUT
from harness.recipe.project import Project
from harness.reports.unusual_costs import MAX_NIGHTS, unusual_costs
from harness.runs.baselines.pinned import hardware_of
from harness.runs.baselines.reference import Reference, reference_for
from harness.runs.plan import plan_run
from harness.runs.record import RunRecord
from harness.runs.store import Night, Store


def collect(
    plan: Plan,
    plan_folder: Path,
    results: Path,
    project: Project,
    store: Store,
    endings: Mapping[int, Ending] | None = None,
) -> list[Judged]:
    """`project` has the planned commit's recipes. Collecting twice changes nothing."""
    judged, hardware = [], {}
    dues = [
        PlannedRecipe(plan, entry, plan_run(project.catalog.one(entry.recipe), project), project)
        for entry in plan.entries
    ]
    # Some of a pull request's change must run, but in any one of its recipes.
    compared = [comparison_of(d, read_uploads(d, results)) for d in dues if not d.entry.trains]
    is_tested = plan.trigger == "nightly" or any(
        one.change_ran for one in compared if one is not None
    )
    is_tested |= any(entry.compare and entry.compare.allow_untested for entry in plan.entries)
    for planned in dues:
        entry = planned.entry
        hardware[entry.recipe] = hardware_of(planned.run, project)
        job = plan.job_of(entry)
        ending = (endings or {}).get(job.number) if job else None
        # The baseline that the runner saw, which cannot hold tonight's own runs.
        reference = reference_for(planned.run, project.with_store(plan_folder / SNAPSHOT_FILE))
        uploads = read_uploads(planned, results)
        if entry.trains:
            ending = ending or _ending_by_the_clock(planned, uploads)
            judged.append(_settle(planned, reference, uploads, ending, store))
        else:
            blank = _absent(planned, uploads, ending)
            judged.append(
                judge_comparison(planned, reference, blank, uploads, is_tested)
                if entry.compare
                else judge_verification(planned, reference, blank, uploads)
            )
            store.save(judged[-1].record, History({}))
    if plan.trigger == "nightly":
        judged = [_with_unusual_costs(one, store) for one in judged]
        # The job that plans may only read the store, so the night is stored here.
        store.save_night(Night(plan.id, plan.title, plan.made, plan.branch, plan.commit, hardware))
    return judged


def _with_unusual_costs(judged: Judged, store: Store) -> Judged:
    record = judged.record
    nights = store.runs(record.recipe, trigger="nightly", attempt=0, limit=MAX_NIGHTS + 1)
    earlier = store.records(night.id for night in nights)
    tonight = next((stored for stored in earlier if stored.id == record.id), record)
    return replace(judged, unusual=unusual_costs(tonight, earlier))


def _settle(
    planned: PlannedRecipe,
    reference: Reference,
    uploads: list[Upload],
    ending: Ending | None,
    store: Store,
) -> Judged:
    known = _stored_ids(planned, store)
    fresh = {
        record.id: (_stopped(record, ending), history)
        for upload in uploads
        for record, history in upload.runs
        if record.id not in known
    }
    if not fresh and not any(map(planned.plan.owns, known)):
        absent = _absent(planned, uploads, ending)
        fresh[absent.id] = (absent, History({}))
    while True:
        ids = sorted(known - fresh.keys())
        stored = zip(store.records(ids), map(store.history, ids), strict=True)
        judged = judge_together(planned, reference, [*stored, *fresh.values()], uploads)
        if not fresh:
            return judged
        store.save_all(judged.to_store())
        # Another job may have stored an attempt on this commit meanwhile.
        seen, known = known | fresh.keys(), _stored_ids(planned, store)
        if known <= seen:
            return judged


def _stored_ids(planned: PlannedRecipe, store: Store) -> set[str]:
    """A pull request's attempts are all those on its commit. A night's are its own."""
    plan, recipe = planned.plan, planned.entry.recipe
    if plan.trigger == "pr":
        return {run.id for run in store.runs(recipe, trigger="pr", commit=plan.commit, edits=None)}
    return {run.id for run in store.runs(recipe, since=plan.made) if plan.owns(run.id)}


def _ending_by_the_clock(planned: PlannedRecipe, uploads: list[Upload]) -> Ending | None:
    """For when the CI system does not say: runs that used up the job's time met its limit."""
    job = planned.plan.job_of(planned.entry)
    records = [record for upload in uploads for record, _ in upload.runs]
    if job is None or not any(record.cause in STOPPED_BY_SOMEONE for record in records):
        return None
    allowed = min(job.limit_minutes - SETUP_MINUTES, planned.entry.limit_minutes) * 60
    return "timed out" if sum(record.seconds for record in records) >= allowed else None


def _stopped(record: RunRecord, ending: Ending | None) -> RunRecord:
    """A run sees a job's time limit as a cancellation, but a hang may be the commit's doing."""
    if ending == "timed out" and record.cause in STOPPED_BY_SOMEONE:
        return record.model_copy(update={"cause": TIMEOUT, "infrastructure": False})
    return record


def _absent(planned: PlannedRecipe, uploads: list[Upload], ending: Ending | None) -> RunRecord:
    if left_out := planned.entry.left_out:
        cause, problems = left_out.cause, [left_out.reason]
    else:
        was_refused = any(one.report and one.report.outcome == "not started" for one in uploads)
        was_begun = any(one.report and one.report.outcome == "cut short" for one in uploads)
        # A job whose runner hung too leaves no upload at all.
        hung = ending == "timed out" and (was_begun or not uploads)
        cause = CANNOT_RUN if was_refused else TIMEOUT if hung else NEVER_REPORTED
        problems = unconfirmed(planned, uploads) + [f for upload in uploads for f in upload.faults]
        problems += [f"Its job was stopped: {ending}."] if ending else []
    return RunRecord(
        **planned.identity("absent", seed=None),
        status="incomplete",
        checks=[],
        problems=problems,
        notes=[],
        false_alarm=None,
        seed=0,
        run_dir="",
        whole=False,
        started=planned.plan.made,
        seconds=0,
        gpu_hours=0,
        log_tail=[],
        packages={},
        cause=cause,
        infrastructure=left_out is not None,
    )
