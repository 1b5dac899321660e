"""A plan's folder: what is to run where, and the stored nights that its runs are judged against."""

import json
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field

from check_metrics import ConvergeError
from harness.files import read_stored, write_whole
from harness.recipe.project import Project
from harness.runs.comparison import Expectation, StoredTrace
from harness.runs.provenance import checkout_at

PLAN_FILE = "plan.json"
MATRIX_FILE = "matrix.json"
SNAPSHOT_FILE = "nights.sqlite"
COMPARISON_TEST, VERIFICATION_TEST = "converge compare", "converge verify"
SETUP_MINUTES = 30  # of a job's limit, for what comes before its first run

# How the CI system says that a job was stopped.
Ending = Literal["cancelled", "timed out"]


class NightlyError(ConvergeError):
    """A plan cannot be made, run or collected."""


class SuiteTest(BaseModel):
    id: str  # as in suites/test_vlm.py::test_clevr
    asserts: bool  # it has Python assertions besides the recipe's checks


class LeftOut(BaseModel):
    cause: str
    reason: str


class CompareWith(BaseModel):
    base: str | None = None  # by default, the recipe's accepted commit
    expect: Expectation | None = None  # by default, the recipe's
    stored: StoredTrace | None = None  # of the accepted commit, from an earlier night
    allow_untested: bool = False


class Entry(BaseModel):
    """One recipe. With no tests, it runs outside pytest."""

    number: int
    recipe: str
    tests: list[SuiteTest]
    runner: str | None
    seconds: float | None  # estimated
    gpu_hours: float | None  # estimated
    limit_minutes: int
    may_rerun: bool = True
    left_out: LeftOut | None = None
    compare: CompareWith | None = None
    verifies: bool = False
    trains: bool = True  # in full. If not, it is only compared or verified.

    @property
    def test_ids(self) -> list[str]:
        """Those of its full runs."""
        return ([test.id for test in self.tests] or [self.recipe]) if self.trains else []

    @property
    def short_tests(self) -> list[str]:
        return [COMPARISON_TEST] * bool(self.compare) + [VERIFICATION_TEST] * self.verifies


class Job(BaseModel):
    number: int
    runner: str
    limit_minutes: int
    entries: list[int]
    launcher: str | None = None  # by default, the site's
    folder: str | None = None
    python: str | None = None


class Plan(BaseModel):
    """`warnings` are for whoever reads the result."""

    format_version: Literal[1] = 1
    id: str = Field(pattern=r"^[0-9a-f]{12}$")
    title: str
    trigger: Literal["nightly", "pr"]
    commit: str | None
    branch: str | None
    made: AwareDatetime
    entries: list[Entry]
    jobs: list[Job]
    warnings: list[str] = []

    def job_of(self, entry: Entry) -> Job | None:
        return next((job for job in self.jobs if entry.number in job.entries), None)

    def owns(self, run_id: str) -> bool:
        return run_id.endswith(self.id)

    def folder_prefix(self, entry: Entry) -> str:
        """Results are found by this, so those of any other plan are never read."""
        return f"{self.id}-{entry.number}-"

    def require_checkout(self, project: Project) -> None:
        here = checkout_at(project.root).commit
        if self.commit and here != self.commit:
            raise NightlyError(
                f"The plan is for commit {self.commit[:9]}, but this checkout is at "
                f"{(here or 'no commit')[:9]}. Check that commit out, or plan again."
            )


def job_name_prefix(job: Job) -> str:
    return f"test {job.number}: "


def write_plan(plan: Plan, folder: Path) -> None:
    matrix = [
        {
            "job": job.number,
            "name": job_name_prefix(job) + _job_title(plan, job),
            "runner": job.runner,
            "minutes": job.limit_minutes,
            "folder": job.folder or "",
            "python": job.python or "",
            # For actions/checkout. 0 fetches the history, in which a comparison finds its base.
            "depth": int(not any(plan.entries[number].compare for number in job.entries)),
        }
        for job in plan.jobs
    ]
    write_file(folder / PLAN_FILE, plan.model_dump_json(indent=2) + "\n")
    # One line of ASCII, so that it can be a workflow's output as it is.
    write_file(folder / MATRIX_FILE, json.dumps(matrix) + "\n")


def read_plan(folder: Path) -> Plan:
    remedy = "Give a folder that `converge nightly plan` wrote."
    if not (folder / PLAN_FILE).is_file():
        raise NightlyError(f"{folder / PLAN_FILE} does not exist. {remedy}")
    return read_stored(folder / PLAN_FILE, Plan, remedy)


def write_file(path: Path, text: str) -> None:
    try:
        write_whole(path, text)
    except OSError as error:
        raise NightlyError(f"{path} cannot be written: {error.strerror}.") from None


def _job_title(plan: Plan, job: Job) -> str:
    more = len(job.entries) - 1
    return plan.entries[job.entries[0]].recipe + (f" and {more} more" if more else "")
