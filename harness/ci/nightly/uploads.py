"""Reads what test jobs uploaded. It may come from a pull request's code, so nothing is trusted.

What a run is (its id, trigger, commit, recipe and hardware) comes from the plan. Its verdict and
explanation are made again. An upload only supplies the metrics, and details for people to read.
"""

import hashlib
import math
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from check_metrics import ConvergeError, History
from check_metrics.verdict import worst
from harness.ci.nightly.plan import COMPARISON_TEST, VERIFICATION_TEST, Entry, NightlyError, Plan
from harness.execution.cost import gpu_hours
from harness.recipe.project import Project
from harness.runs.baselines.pinned import hardware_of
from harness.runs.comparison import Comparison
from harness.runs.folder import METRICS_FILE, VERDICT_FILE, find_folders, read_folder
from harness.runs.plan import RunPlan
from harness.runs.record import RunRecord
from harness.runs.verification import Verification

REPORT_FILE = "test.json"
MAX_RECORD_BYTES = 1_000_000
MAX_METRICS_BYTES = 64_000_000
MAX_RUNS = 30  # for one recipe of one plan
_PLAIN_HTTPS = re.compile(r"https://[A-Za-z0-9.-]+(:\d+)?(/[A-Za-z0-9._~/%=&?+-]*)?")
_MAX_LINKS, _MAX_LINK_LENGTH = 5, 500
_Result = TypeVar("_Result", Comparison, Verification)


class Report(BaseModel):
    """How one test ended, in the words of the job that ran it."""

    test: str
    outcome: Literal["passed", "failed", "skipped", "cut short", "not started"]
    message: str = Field(default="", max_length=10_000)
    plan: str | None = None
    comparison: Comparison | None = None
    verification: Verification | None = None


@dataclass
class Upload:
    """One test's folder. `faults` name what had to be refused."""

    report: Report | None = None
    runs: list[tuple[RunRecord, History]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PlannedRecipe:
    """One recipe of a plan, as the trusted side knows it."""

    plan: Plan
    entry: Entry
    run: RunPlan
    project: Project

    def run_id(self, claimed: str) -> str:
        """The same at each loading, and never the id of another plan's run.

        It starts as the claimed id does, since the job's log gives that start to `explain`.
        """
        digest = hashlib.sha256(f"{self.plan.folder_prefix(self.entry)}{claimed}".encode())
        start = claimed[:8] if re.fullmatch("[0-9a-f]{32}", claimed) else ""
        return (start + digest.hexdigest())[: 32 - len(self.plan.id)] + self.plan.id

    def identity(self, claimed_id: str, seed: int | None) -> dict[str, Any]:
        """The fields of a record that no upload decides."""
        quarantine = self.run.recipe.quarantine_in_force(self.plan.made.date())
        words = ["converge", "run", self.entry.recipe]
        return {
            "id": self.run_id(claimed_id),
            "recipe": self.entry.recipe,
            "trigger": self.plan.trigger,
            "commit": self.plan.commit,
            "branch": self.plan.branch,
            "edits": None,
            "untracked": [],
            "committed": None,
            "origin": None,
            "night": self.plan.id,
            "fingerprint": self.run.template.fingerprint,
            "hardware": hardware_of(self.run, self.project),
            "quarantine": str(quarantine) if quarantine else None,
            "reproduce": shlex.join(words if seed is None else [*words, "--seed", str(seed)]),
            "overrides": [],
            "judged_with": [],
            "attempt": 0,
        }


def read_uploads(planned: PlannedRecipe, results: Path) -> list[Upload]:
    uploads, room = [], MAX_RUNS
    for folder in sorted(results.glob(planned.plan.folder_prefix(planned.entry) + "*")):
        upload = Upload()
        uploads.append(upload)
        try:
            if folder.is_symlink():
                raise NightlyError("its folder is a link.")
            upload.report = _read_report(folder / REPORT_FILE)
            # Short runs are no evidence on the recipe's checks.
            is_short = upload.report.test in (COMPARISON_TEST, VERIFICATION_TEST)
            for run_dir in () if is_short else find_folders(folder):
                if (room := room - 1) < 0:
                    raise NightlyError(f"it holds more than {MAX_RUNS} runs.")
                upload.runs.append(_read_run(planned, run_dir))
        except ConvergeError as error:
            cause = str(error).replace(f"{folder}/", "")[:300]
            upload.faults.append(f"An upload was refused: {cause}")
    return uploads


def _read_report(path: Path) -> Report:
    _require_small_file(path, MAX_RECORD_BYTES)
    try:
        return Report.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        raise NightlyError(f"{path} is not a test's report.") from None


def _read_run(planned: PlannedRecipe, run_dir: Path) -> tuple[RunRecord, History]:
    _require_small_file(run_dir / VERDICT_FILE, MAX_RECORD_BYTES)
    _require_small_file(run_dir / METRICS_FILE, MAX_METRICS_BYTES)
    claimed, history = read_folder(run_dir)
    if claimed.recipe != planned.entry.recipe or claimed.overrides:
        raise NightlyError("it holds a run of something other than the planned recipe.")
    if claimed.night != planned.plan.id or claimed.fingerprint != planned.run.template.fingerprint:
        raise NightlyError(
            f"it holds a run that this plan did not start, from {claimed.started:%Y-%m-%d %H:%M}."
        )
    now = max(datetime.now(UTC), planned.plan.made)
    seconds = claimed.seconds if math.isfinite(claimed.seconds) else 0.0
    seconds = min(max(seconds, 0.0), planned.entry.limit_minutes * 60)
    forced = planned.identity(claimed.id, claimed.seed) | {
        "started": min(max(claimed.started, planned.plan.made), now),
        "seconds": seconds,
        "gpu_hours": _believable_gpu_hours(planned, claimed, seconds),
        "whole": claimed.whole and not planned.run.schedule.shortfall(history),
        "links": _plain_links(claimed.links),
        "explanation": None,
        "comparison": None,
        "verification": None,
    }
    if planned.plan.trigger == "nightly" and claimed.commit:
        # A night runs trusted code, and a stack may train from a checkout of its own.
        forced |= claimed.model_dump(include={"commit", "edits", "untracked", "committed"})
    return claimed.model_copy(update=forced), history


def _believable_gpu_hours(planned: PlannedRecipe, claimed: RunRecord, seconds: float) -> float:
    """Each leg of a control may have added up to the run's own time."""
    least = gpu_hours(planned.run, seconds)
    extra = sum(gpu_hours(leg, seconds) for legs in planned.run.controls.values() for leg in legs)
    return min(claimed.gpu_hours, least + extra) if claimed.gpu_hours > least else least


def _plain_links(links: dict[str, str]) -> dict[str, str]:
    return {
        name: url
        for name, url in list(links.items())[:_MAX_LINKS]
        if re.fullmatch(r"[A-Za-z0-9]{1,20}", name)
        and len(url) <= _MAX_LINK_LENGTH
        and _PLAIN_HTTPS.fullmatch(url)
    }


def _require_small_file(path: Path, limit: int) -> None:
    if path.is_symlink() or not path.is_file():
        raise NightlyError(f"{path} is missing, or is not a plain file.")
    if path.stat().st_size > limit:
        raise NightlyError(f"{path} is over the limit of {limit:,} bytes.")


def worst_reported(
    kind: type[_Result],
    planned: PlannedRecipe,
    uploads: Sequence[Upload],
    believed: Callable[[_Result, PlannedRecipe], _Result],
) -> _Result:
    """Of several tries at a comparison or a verification, the worst stands."""
    reports = [upload.report for upload in uploads if upload.report]
    found = [
        believed(claimed, planned)
        for report in reports
        for claimed in (report.comparison, report.verification)
        if isinstance(claimed, kind) and report.plan == planned.plan.id
    ]
    status = worst(one.status for one in found)
    refusals: set[str] = {report.message for report in reports if report.outcome == "not started"}
    problems = [f"The {kind.__name__.lower()} never reported.", *sorted(refusals)]
    absent = kind(recipe=planned.entry.recipe, problems=problems)
    return next((one for one in found if one.status == status), absent)
